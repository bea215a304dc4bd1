// What the test programs need to know of x86-64.
#pragma once

#define LARGEST_PAGE 4096
// An instruction that raises SIGILL.
#define ILLEGAL "ud2"
// A register that a function must save before it uses it.
#define PRESERVED "rbx"

// One that the kernel's uprobes would get wrong.
#define UNPROBEABLE "vpcmpeqb %ymm0, %ymm1, %ymm1"
// Where `swapcontext` leaves, in a `ucontext_t`, its caller's pc and stack pointer.
#define RESUMED_PC 168
#define RESUMED_SP 160
// The pc, stack pointer and return value in a `user_regs_struct`.
#define STEPPED(registers) registers.rip, registers.rsp, registers.rax

// Overwrites the registers in which Haskell keeps its stack and its thread.
#define SPOIL()                                                                                    \
    __asm__ volatile("xor %%ebp, %%ebp; xor %%ebx, %%ebx; xor %%r13d, %%r13d; xor %%r15d, %%r15d"  \
                     :                                                                             \
                     :                                                                             \
                     : "rbp", "rbx", "r13", "r15")

// Enters a function on the stack below `top`, as if a call had come from `returns_to`.
#define ENTER(function, top, returns_to)                                                           \
    __asm__ volatile("mov %0, %%rsp; push %1; jmp " #function : : "r"(top), "r"(returns_to))

#ifndef __bpf__
static inline unsigned long cycles(void) { return __builtin_ia32_rdtsc(); }
#endif
