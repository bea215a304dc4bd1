# Code for its own sake: it is examined, never run. Labels name the places that tests look at.
    .text
    .globl _start
_start:
    xor %ebp, %ebp
    call after_data
    call stack_in_slot
in_start:
    hlt

    .p2align 4
stack_in_slot:
    mov %rsp, %rax
    and $-32, %rsp
    sub $64, %rsp
in_register:
    mov %rax, 40(%rsp)
    xor %eax, %eax
in_slot:
    mov 40(%rsp), %rsp
    ret

    .p2align 4
    mov %rsp, %rax
unnamed_before_push:
    push %r12
    sub $64, %rsp
    and $-64, %rsp
    mov %rax, 8(%rsp)
    xor %eax, %eax
    xor %r12d, %r12d
unnamed_in_slot:
    mov 8(%rsp), %rsi
    mov -8(%rsi), %r12
    mov %rsi, %rsp
    ret

    .p2align 4
by_pointer:
    push %rbx
    test %edi, %edi
    jz fatal
    pop %rbx
by_pointer_end:
    ret
fatal:
    call die
# Another function's cold part, with a deeper frame.
cold_part:
    add $16, %rsp
    pop %r12
    ret

die:
    mov $231, %eax
    syscall

# Constants that read as an instruction which swallows the next function's first.
    .byte 0x50, 0x48, 0xb8
after_data:
    push %rbp
after_data_body:
    call stack_in_slot
    pop %rbp
    ret

    .p2align 4
    .asciz "SHA1 multi-block transform, PUSH"
    .p2align 6
    push %rbx
after_text:
    pop %rbx
    ret

    .p2align 4
breaks_convention:
    xor %ebx, %ebx
without_rbx:
    ret

    .p2align 4
    .globl unbalanced
    .type unbalanced, @function
unbalanced:
    push %rax
in_unbalanced:
    ret

    .p2align 4
pushes_in_a_loop:
    push %rax
in_pushing_loop:
    dec %edi
    jnz pushes_in_a_loop
    add $64, %rsp
    ret

    .p2align 4
orphan:
    mov %rdi, %rbp
    jmp orphan

    .p2align 4
clone:
    mov $56, %eax
    syscall
    test %rax, %rax
    jz child
parent:
    ret
child:
    xor %ebp, %ebp
    pop %rax
child_call:
    call *%rax
    mov $60, %eax
    syscall

    nop
restorer:
    mov $15, %rax
restorer_call:
    syscall
