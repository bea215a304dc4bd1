// SPDX-License-Identifier: MIT OR Apache-2.0
// What the parts of the library that `record --heap` preloads have in common. It is linked against
// no C library, so that one file serves glibc and musl.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "preload_types.h"

#define EXPORTED __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define NOT_INLINED static __attribute__((noinline))
#define likely(condition) __builtin_expect(!!(condition), 1)

// musl has neither this, nor dlmopen, nor RTLD_DEEPBIND.
extern __typeof__(dlvsym) dlvsym __attribute__((weak));
#define IS_GLIBC (dlvsym != NULL)

// The definition that ours stands in front of. All are found at the start: later, dlsym would
// spoil the program's dlerror, and could wait for a lock that a constructor holds.
struct next {
    void *function;
    const char *name;
};
#define NEXT_ENTRY(variable, name, first)                                                          \
    static struct next variable __attribute__((section("nexts"), used, aligned(8))) = {first, #name}
extern struct next __start_nexts[] __attribute__((visibility("hidden")));
extern struct next __stop_nexts[] __attribute__((visibility("hidden")));

// The C library's dlsym, which ours hides from us too.
typedef __typeof__(dlsym) Dlsym;
Dlsym *real_dlsym(void);
void *find_dlsym(void);

void *find_next(void **known, const char *name);
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        NEXT_ENTRY(next_, name, NULL);                                                             \
        (__typeof__(name) *)(next_.function ?: find_next(&next_.function, #name));                 \
    })

// Tells rootward of an event, by way of a uprobe.
void note(uint64_t kind, const void *address, size_t size);

// How many more bytes the thread may allocate before one is sampled. Inside the allocator it is
// near INSIDE, so that a nested call is never sampled.
extern __thread uint64_t bytes_left;
#define INSIDE UINT64_MAX

INLINE bool is_inside(void) { return bytes_left > INSIDE / 2; }

// Decides on an allocation that has used up bytes_left, and draws the next interval.
bool sample_now(size_t size);

INLINE bool passes_unsampled(size_t size) {
    bool passes = size < bytes_left;
    if (likely(passes))
        bytes_left -= size;
    return passes;
}

// Runs a call of the allocator's, in which nothing is sampled.
#define UNSAMPLED(call)                                                                            \
    ({                                                                                             \
        uint64_t left_ = bytes_left;                                                               \
        bytes_left = INSIDE;                                                                       \
        __auto_type result_ = (call);                                                              \
        bytes_left = left_;                                                                        \
        result_;                                                                                   \
    })

// The set of sampled blocks. A counter says quickly that a block is not in it.
#define COUNTER_BITS 14
extern uint16_t sampled_counters[1 << COUNTER_BITS];

INLINE uint64_t hash_of(const void *block) { return (uintptr_t)block * 0x9e3779b97f4a7c15; }

INLINE uint16_t *counter_of(const void *block) {
    return &sampled_counters[hash_of(block) >> (64 - COUNTER_BITS)];
}

INLINE bool may_be_sampled(const void *block) {
    return __atomic_load_n(counter_of(block), __ATOMIC_RELAXED);
}

void remember(const void *block);
// Takes a block out of the set, and returns whether it may have been there.
bool forget(const void *block);

INLINE void *noted(void *block, size_t size) {
    if (block) {
        remember(block);
        note(HEAP_ALLOCATED, block, size);
    }
    return block;
}

// It must come before the free, or another thread's allocation there could be reported first.
INLINE void note_free(void *block) {
    if (forget(block))
        note(HEAP_FREED, block, 0);
}

// Whether this is the code of the library that defines malloc.
bool is_in_allocator(const void *address);
void restart_sampling(void);
void note_bypass(void);
void note_if_bypassed(void);
// Whether the allocator's own operator new is sampled, if it has one.
bool covers_new(void);

// The path of this library, if it is known, and a handle for dlsym.
extern const char *own_path;
void open_own_handle(void);
