// Works for a moment, a few frames deep. It has unwind rules for thousands of places, so that its
// table is large enough to show if it is never released.

#include <time.h>

__asm__(".text\n.rept 8000\n.cfi_startproc\npush %rbx\n.cfi_adjust_cfa_offset 8\npop %rbx\n"
        ".cfi_adjust_cfa_offset -8\nret\n.cfi_endproc\n.endr\n");

__attribute__((noipa)) static void descend(int depth) {
    if (depth)
        descend(depth - 1);
    else
        while (clock() < CLOCKS_PER_SEC / 100)
            for (volatile int round = 0; round < 100000; round++) {
            }
    __asm__ volatile("" ::: "memory");
}

int main(void) { descend(time(NULL) % 20); }
