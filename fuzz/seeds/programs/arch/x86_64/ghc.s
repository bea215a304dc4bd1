# Code as GHC lays it out: info tables, a switch, and a map from tables to source.
    .text
    .globl _start, Main_zdwrun_info
_start:
    mov $map, %edi
    ret

    .p2align 3
    .quad 7, 0, 0, 14
Main_zdwrun_info:
    add $-16, %rbp
    test $7, %bl
    jne point
    jmp *cases(, %rax, 8)

    .p2align 3
    .quad 1, 30
point:
    lea 16(%rbp), %rbp
    lea distances(%rip), %rax
    jmp *%rax

    .p2align 3
    .quad cases - big, 31
big:
    sub $8, %rbp
    jmp *(%rbp)

    .p2align 3
    .quad 0, 15
thunk:
    jmp *(%rbp)
    .p2align 3
    .cfi_startproc
    .cfi_escape 0x16, 7, 4, 0x77, 0xb8, 0x80, 1
    sub $48, %rsp
    mov %rsp, %rax
    sub $16384, %rsp
    ret
    .cfi_endproc

cases:
    .quad 0, point, big
distances:
    .long big - distances, 0

    .data
map:
    .quad 0, 0, 2, tables, entries, 48, strings, 0, 0
tables:
    .quad thunk, point
entries:
    .long 0, 0, 0, 5, 5, 9, 0, 0, 0, 4, 5, 9
strings:
    .asciz "Main", "run", "(43,59)-(45,7)"

    .section .init_array, "aw"
    .quad _start
