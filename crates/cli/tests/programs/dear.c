// Works or waits in known shares, under stacks that are dear to walk. usage: dear KIND COUNT
// build dear: gcc -O2 -fomit-frame-pointer -pthread $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "blocking.h"
#include "own_bpf.h"
#include "spin.h"

#define DEPTH 20000
#define SLEEPERS 100

static long count;

FRAME void descend(long depth, void (*work)(void)) {
    depth > 1 ? descend(depth - 1, work) : work();
    STAY();
}

FRAME void deep_work(void) { spin(0.05); }
FRAME void shallow_work(void) { spin(0.05); }

// Half of its CPU time is deep.
FRAME void work_in_turns(void) {
    for (long round = 0; round < count; round++) {
        descend(DEPTH, deep_work);
        shallow_work();
    }
}

// A walk of a million frames is followed by a pause of five to fifteen times its length, and in an
// emulated guest it takes a third of a second. The work must outlast two such pauses.
FRAME void long_work(void) { spin(getenv("ROOTWARD_IN_GUEST") ? 12 : 1); }

FRAME void work_at_depth(void) {
    descend(count, long_work);
    STAY();
}

FRAME void brief_work(void) { spin(0.005); }

FRAME void *live_briefly(void *unused) {
    descend(DEPTH, brief_work);
    return unused;
}

FRAME void work_in_brief_threads(void) {
    for (long round = 0; round < count; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, live_briefly, NULL);
        pthread_join(thread, NULL);
    }
}

static int line[2];

FRAME void *listen_to_line(void *unused) {
    for (char byte; read(line[0], &byte, 1) == 1;)
        ;
    return unused;
}

FRAME void ring(void) {
    for (long round = 0; round < count && write(line[1], "", 1) == 1; round++)
        spin(0.0003);
}

FRAME void ring_from_depth(void) {
    pthread_t thread;
    if (!pipe(line) && !pthread_create(&thread, NULL, listen_to_line, NULL))
        descend(DEPTH, ring);
    STAY();
}

static double slept[2];

#define NAP(name, index, microseconds)                                                             \
    FRAME void name(void) {                                                                        \
        double start = seconds_of(CLOCK_MONOTONIC);                                                \
        UNTIL_BLOCKED(usleep(microseconds));                                                       \
        slept[index] += seconds_of(CLOCK_MONOTONIC) - start;                                       \
    }
NAP(short_nap, 0, 150)
NAP(long_nap, 1, 900)

FRAME void naps(void) {
    for (long round = 0; round < count; round++) {
        short_nap();
        long_nap();
    }
}

// Prints the share of its sleep that the long naps have.
FRAME void nap_in_turns(void) {
    descend(DEPTH, naps);
    printf("%f\n", slept[1] / (slept[0] + slept[1]));
}

static volatile int turn, asleep;

FRAME void await_turn(int last) {
    __sync_fetch_and_add(&asleep, 1);
    while (turn == last)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, last, NULL);
}

FRAME void broadcast(void) {
    turn++;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, SLEEPERS);
    STAY();
}

// The twins call with equal registers, so only the stack above tells them apart.
#define TWINS(kind)                                                                                \
    FRAME void await_##kind(int last) {                                                            \
        await_turn(last);                                                                          \
        STAY();                                                                                    \
    }                                                                                              \
    FRAME void wake_##kind(void) {                                                                 \
        broadcast();                                                                               \
        STAY();                                                                                    \
    }
TWINS(even)
TWINS(odd)

FRAME void *sleeper(void *unused) {
    for (int round = 0; round < count; round++)
        (round % 2 ? await_odd : await_even)(round);
    for (;;)
        pause();
}

FRAME void wake_in_turns(void) {
    pthread_t thread;
    for (int index = 0; index < SLEEPERS; index++)
        pthread_create(&thread, NULL, sleeper, NULL);
    for (int round = 0; round < count; round++) {
        do
            usleep(50000);
        while (asleep < (round + 1) * SLEEPERS);
        (round % 2 ? wake_odd : wake_even)();
    }
    usleep(50000);
}

// The kernel drops the samples that come while it copies a value out of a BPF map.
FRAME void hide_from_ticks(void) {
    static char value[1 << 20];
    int key = 0;
    union bpf_attr made = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = sizeof(key)};
    made.value_size = sizeof(value);
    made.max_entries = 1;
    union bpf_attr lookup = {.map_fd = bpf(BPF_MAP_CREATE, &made)};
    lookup.key = (size_t)&key;
    lookup.value = (size_t)value;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < count / 1000.0)
        bpf(BPF_MAP_LOOKUP_ELEM, &lookup);
}

int main(int words_count, char **words) {
    struct {
        const char *name;
        void (*run)(void);
    } kinds[] = {{"turns", work_in_turns},   {"depth", work_at_depth},
                 {"naps", nap_in_turns},     {"wakes", wake_in_turns},
                 {"hides", hide_from_ticks}, {"brief", work_in_brief_threads},
                 {"rings", ring_from_depth}};
    count = atol(words[2]);
    for (size_t index = 0; index < sizeof(kinds) / sizeof(*kinds); index++) {
        if (!strcmp(kinds[index].name, words[1]))
            kinds[index].run();
    }
    return 0;
}
