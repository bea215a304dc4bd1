# The tables of Go 1.20, for a few functions. A real program's take hundreds of kilobytes.
    .text
    .globl _start
_start:
    nop
    call switch
    nop
    int3
switch:
    mov %fs:-8, %rax
    cmp 192(%rbx), %rax
    ret
cgocall:
    push %rbp
    and $-16, %rsp
    mov %rdi, 8(%rsp)
    ret
main:
    sub $24, %rsp
    call main
    add $24, %rsp
    ret
end:

.macro function entry, name, flags
    .long \entry - _start, \name - names, 0, 0, sizes - values, lines - values - 3
    .long lines - values, 3, 0, 1
    .byte 0, \flags, 0, 4
    .long 0, 0, inlined - values, -1, -1, -1, 0
.endm

    .section .gopclntab, "a"
    .p2align 3
header:
    .byte 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8
    .quad 4, 1, 0, names - header, units - header, files - header, values - header, index - header
names:
    .asciz "runtime.goexit"
1:  .asciz "runtime.systemstack"
2:  .asciz "runtime.asmcgocall"
3:  .asciz "main.main"
units:
    .long 0
files:
    .asciz "main.go"
values:
    .byte 0, 2, 14, 0
lines:
    .byte 20, 4, 2, 10, 0
sizes:
    .byte 2, 4, 48, 9, 47, 1, 0
inlined:
    .byte 0, 4, 2, 5, 1, 5, 0
index:
    .long 0, 4f - index, switch - _start, 5f - index, cgocall - _start, 6f - index
    .long main - _start, 7f - index, end - _start, 0
4:  function _start, names, 5
5:  function switch, 1b, 6
6:  function cgocall, 2b, 6
7:  function main, 3b, 0
trees:
    .long 0, 3b - names, 0, 1

.macro slice start, end
    .quad \start, \end - \start, \end - \start
.endm

    .section .noptrdata, "aw"
    .quad header
    slice names, units
    slice units, files
    slice files, values
    slice values, index
    slice index, trees
    .quad index, 5, 5, 0, 0, 0, _start
    .fill 17, 8
    .quad trees
    .fill 7, 8
