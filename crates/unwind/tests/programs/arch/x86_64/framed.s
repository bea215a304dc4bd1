# Code that keeps frame pointers, and a loop that nothing leads to or from. It is never run.
    .text
    .globl _start
_start:
    xor %ebp, %ebp
    call framed
    hlt

    .p2align 4
framed:
    push %rbp
    mov %rsp, %rbp
    .rept 8
    call leaf
    .endr
    pop %rbp
leaf:
    ret

    .p2align 4
orphan:
    mov %rdi, %rax
orphan_call:
    call leaf
    jmp orphan
