# Each function is marked by its own one-byte instruction, so that a test can find it.
    .text
    .globl sized, framed, bare
    .type sized, @function
sized:
    .fill 8, 1, 0xf4
    .size sized, 8
    # Padding.
    .fill 8, 1, 0xf5
framed:
    .cfi_startproc
    .fill 8, 1, 0xf8
    .cfi_endproc
    # A function whose symbol was dropped.
    .cfi_startproc
    .fill 8, 1, 0xf9
    .cfi_endproc
bare:
    .fill 8, 1, 0xfa
    .globl stub
    .type stub, @function
stub:
    jmp 1f
    .size stub, . - stub
1:
    .cfi_startproc
    .fill 8, 1, 0xfb
    .cfi_endproc
    .section .note.GNU-stack, "", @progbits
