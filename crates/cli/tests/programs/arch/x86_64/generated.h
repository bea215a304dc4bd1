// Machine code for the test programs that generate some.
#pragma once

// push %rbp; mov %rsp,%rbp
#define OPEN_FRAME "\x55\x48\x89\xe5"
// pop %rbp; ret
#define CLOSE_FRAME "\x5d\xc3"
// call *%rdi, and call *%rsi
#define CALL_FIRST_ARGUMENT "\xff\xd7"
#define CALL_SECOND_ARGUMENT "\xff\xd6"
// movabs, to %rax, of the eight bytes that follow
#define LOAD_CONSTANT "\x48\xb8"
#define NOPS "\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90\x90"
// 1: sub $1, %rdi; jnz 1b; ret
#define COUNT_DOWN "\x48\x83\xef\x01\x75\xfa\xc3"
