// SPDX-License-Identifier: MIT OR Apache-2.0
// Chooses the allocations to sample, and keeps the set of those that are live.

#include "common.h"

#include <time.h>
#include <unistd.h>

#define BUCKET_BITS 16
#define WAYS 7
// A counter that reaches this stays there.
#define SATURATED UINT16_MAX

// rootward writes the mean interval here, in its copy of the file.
EXPORTED const volatile uint64_t rootward_heap_interval = 1;

__thread uint64_t bytes_left;
static __thread uint64_t random_state;

uint16_t sampled_counters[1 << COUNTER_BITS];
// Each is a cache line. Once one has overflowed, every free that falls in it is reported.
static struct {
    const void *blocks[WAYS];
    uint64_t has_overflowed;
} buckets[1 << BUCKET_BITS] __attribute__((aligned(64)));

// Being weak keeps compilers from changing its parameters. A no-op is the cheapest place to probe.
__attribute__((weak, noinline)) void note(uint64_t kind, const void *address, size_t size) {
    __asm__ volatile(".globl rootward_heap_probe\nrootward_heap_probe: nop" ::: "memory");
}

// SplitMix64.
static uint64_t next_random(void) {
    uint64_t mixed = random_state += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

// -ln(U) for a uniform U, to six digits. The target may have no libm.
static double exponential(void) {
    uint64_t bits = next_random() | 1;
    int zeros = __builtin_clzll(bits);
    double mantissa = (double)(int64_t)(bits << zeros >> 11) / (1ull << 52);
    double z = (mantissa - 1) / (mantissa + 1), square = z * z;
    double series = 1 + square * (1. / 3 + square * (.2 + square * (1. / 7 + square / 9)));
    return (zeros + 1) * 0.6931471805599453 - 2 * z * series;
}

static void draw_interval(void) {
    bytes_left = (int64_t)(exponential() * (int64_t)rootward_heap_interval) + 1;
}

// Sampled bytes are a Poisson process, so a block's chance is 1 - exp(-size / interval).
bool sample_now(size_t size) {
    if (is_inside())
        return false;
    if (!rootward_heap_interval)
        return true;
    if (!random_state) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        random_state = hash_of(&bytes_left) ^ (uint64_t)getpid() << 40 ^ now.tv_nsec;
        draw_interval();
        if (passes_unsampled(size))
            return false;
    }
    draw_interval();
    return true;
}

// Or all children of a process would take the same samples.
void restart_sampling(void) { bytes_left = random_state = 0; }

static void count(const void *block, int change) {
    uint16_t *counter = counter_of(block), old = __atomic_load_n(counter, __ATOMIC_RELAXED);
    while (old != SATURATED && !__atomic_compare_exchange_n(counter, &old, old + change, true,
                                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        ;
}

static __typeof__(&buckets[0]) bucket_of(const void *block) {
    return &buckets[hash_of(block) >> (64 - BUCKET_BITS)];
}

static bool replace(const void *block, const void *old, const void *new) {
    for (const void **way = bucket_of(block)->blocks; way < bucket_of(block)->blocks + WAYS;
         way++) {
        const void *expected = old;
        if (__atomic_load_n(way, __ATOMIC_RELAXED) == old &&
            __atomic_compare_exchange_n(way, &expected, new, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return true;
    }
    return false;
}

void remember(const void *block) {
    if (!rootward_heap_interval) {
        __atomic_store_n(counter_of(block), SATURATED, __ATOMIC_RELAXED);
        return;
    }
    count(block, 1);
    if (!replace(block, NULL, block))
        __atomic_store_n(&bucket_of(block)->has_overflowed, true, __ATOMIC_RELAXED);
}

bool forget(const void *block) {
    if (!block || !may_be_sampled(block))
        return false;
    if (!rootward_heap_interval)
        return true;
    if (!replace(block, block, NULL))
        return __atomic_load_n(&bucket_of(block)->has_overflowed, __ATOMIC_RELAXED);
    count(block, -1);
    return true;
}
