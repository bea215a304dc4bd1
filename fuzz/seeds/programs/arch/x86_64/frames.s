# The C library's trampolines, libgcc's landing, CFI of every kind, and a USDT probe.
    .text
    .globl _start, run
    .type run, @function
_start:
    .cfi_startproc
    .cfi_undefined rip
    call run
    hlt
    .cfi_endproc

run:
    .cfi_startproc
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_offset rbp, -16
    .cfi_remember_state
    call run
    # The CFA is the word at rsp + 8, plus 8.
    .cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8
    call run
    # With an index in r9.
    .cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8
    call run
    # As in a PLT.
    .cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22
    call run
    # Expressions that no rule stands for.
    .cfi_escape 0x0f, 6, 0x77, 24, 0x12, 0x13, 0x38, 0x1c
    .cfi_escape 0x10, 3, 2, 0x76, 0, 0x16, 12, 3, 0x77, 0, 0x06
    call run
    .cfi_restore_state
    .cfi_register rip, rdi
    jz run
    .cfi_offset rip, -8
    .cfi_offset rax, -24
    call run
    .cfi_def_cfa rcx, 8
    jmp *%rcx
    .cfi_endproc
    .size run, . - run

    .cfi_startproc
    .cfi_signal_frame
    nop
    mov $15, %rax
    syscall
    .cfi_endproc

    .cfi_startproc
    mov %rbx, %rsp
    mov (%rsp), %rdi
    test %rdi, %rdi
    je 1f
1:  mov 160(%rdx), %rsp
    .cfi_endproc

    .cfi_startproc
    mov 160(%rdx), %rsp
    mov 128(%rdx), %rbx
    xor %eax, %eax
    ret
    .cfi_endproc

    .cfi_startproc
    push %rbx
    mov $56, %eax
    syscall
    test %eax, %eax
    jz _start
    pop %rbx
    ret
    .cfi_endproc

    .section .stapsdt.base, "a"
base:
    .byte 0
    .section .note.stapsdt, "", @note
    .long 8, 32, 3
    .asciz "stapsdt"
    .quad run, base, base
    .ascii "app\0go\0\0"
