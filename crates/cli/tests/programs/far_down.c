// Works 200 KiB down its stack, reached by two ways in turn. With `nap` it also sleeps, and prints
// for how long. With `wait` it prints a line and blocks.
// build far-down: gcc -O2 -fno-optimize-sibling-calls $SOURCE -o $OUTPUT
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define WAY(name)                                                                                  \
    KEPT void name##_leaf(void) {                                                                  \
        for (volatile int turn = 0; turn < 200000; turn++)                                         \
            ;                                                                                      \
    }                                                                                              \
    KEPT void name(void) { descend(100, name##_leaf); }

KEPT void descend(int depth, void (*leaf)(void)) {
    volatile char room[2048];
    room[0] = 0;
    depth > 1 ? descend(depth - 1, leaf) : leaf();
}

WAY(one_way)
WAY(other_way)

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

KEPT double nap(void) {
    double start = seconds(CLOCK_MONOTONIC);
    usleep(200000);
    return seconds(CLOCK_MONOTONIC) - start;
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "wait")) {
        puts("ready");
        fflush(stdout);
        pause();
    }
    while (seconds(CLOCK_PROCESS_CPUTIME_ID) < (count > 1 ? 0.3 : 1.5)) {
        one_way();
        other_way();
    }
    if (count > 1)
        printf("%f\n", nap() + nap() + nap());
}
