// Spins under a function whose rules come after three million other rows of CFI.
// build many-rows: gcc -O2 -fno-toplevel-reorder $SOURCE -o $OUTPUT

#include "spin.h"

// Each function is 500 pairs of push and pop. Its FDE is spelled out, which assembles far sooner.
__asm__(".pushsection .eh_frame, \"a\", @progbits\n"
        "0: .long 20, 0\n"
        ".byte 1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, 7, 8, 0x90, 1, 0, 0\n"
        ".rept 3000\n"
        ".text\n"
        "1: .fill 500, 2, 0x5850\n"
        "ret\n"
        ".section .eh_frame\n"
        ".long 3016\n"
        ".long . - 0b, 1b - ., 1001, 0\n"
        ".rept 250\n"
        ".long 0x41100e41, 0x0e41080e, 0x080e4110\n"
        ".endr\n"
        ".endr\n"
        ".popsection");

FRAME void inner(void) { spin(0.2); }

FRAME void outer(void) {
    inner();
    STAY();
}

int main(void) {
    outer();
    return 0;
}
