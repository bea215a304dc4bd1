// Functions that the compiler splits, clones and folds. Each is called 1,000 times.
// build cloned: gcc -O2 -g $SOURCE -o $OUTPUT
// build folded: gcc -O2 -ffunction-sections -fuse-ld=lld -Wl,--icf=all $SOURCE -o $OUTPUT
// build sectionless: gcc -O2 -rdynamic $SOURCE -o $OUTPUT
// build sectionless: llvm-objcopy --strip-sections $OUTPUT

#include <stdio.h>

#include "spin.h"

volatile int sink;

#define STEP sink += snprintf(text, sizeof text, "%d %d", key, sink);

// GCC splits off all but the early return, to inline that in `twice`.
int split(int key) {
    char text[32];
    if (__builtin_expect(key >= 400, 1))
        return 0;
    STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP;
    return sink;
}

int twice(int key) { return split(key) + split(key + 3); }

__attribute__((noinline)) static void specialized(int times, int unused) {
    for (int round = 0; round < times; round++)
        sink++;
}

__attribute__((target_clones("avx2", "default"))) void by_cpu(void) { sink++; }

static void vanished(void) { sink += 3; }

FRAME void decode(void) { spin(0.1); }

FRAME void encode(void) { spin(0.1); }

// Its callers' loop is unrolled.
FRAME int fails(void) { return sink == -5 ? 0 : -1; }

int main(int count, char **words) {
    int (*volatile indirect)(int) = split;
    for (int round = 0; round < 1000; round++) {
        indirect(round);
        specialized(3, round);
        by_cpu();
        vanished();
    }
#pragma GCC unroll 4
    for (int round = 0; round < 4; round++)
        sink += fails();
    count > 5 ? decode() : encode();
    STAY();
}
