// Spends its time on the way into other files: in the vDSO, or in the PLT. With LD_BIND_NOT set,
// each call through the PLT is bound anew.
// build stubs: gcc -O2 -fno-builtin -z lazy $SOURCE -o $OUTPUT
// build stubs-lld: gcc -O2 -fno-builtin -z lazy -fuse-ld=lld $SOURCE -o $OUTPUT

#include <stdlib.h>
#include <string.h>

#include "spin.h"

FRAME void read_clock(void) {
    for (int round = 0; round < 1000; round++)
        seconds_of(CLOCK_MONOTONIC);
}

FRAME void call_library(void) {
    for (long round = 0; round < 10000; round++)
        __asm__ volatile("" : : "r"(labs(round)));
}

int main(int count, char **words) {
    void (*work)(void) = count > 1 && !strcmp(words[1], "clock") ? read_clock : call_library;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < 0.25)
        work();
    return 0;
}
