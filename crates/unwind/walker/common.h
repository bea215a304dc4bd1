// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What lets the walker and runtimes' steps compile both for BPF and for user space.
#pragma once

#include <stddef.h>

#include "walker_types.h"

#define RW_INLINE static inline __attribute__((always_inline))

#ifdef __bpf__
// A global function is verified once, not at each call. The verifier takes its pointers as
// possibly null, so it must check them. A struct that they point to needs a tag: for a probe,
// Linux 6.1 takes one with none for the context, in btf_get_prog_ctx_type().
#define RW_FUNCTION __attribute__((noinline))
#define RW_ENVIRONMENT RW_INLINE
// Stops the compiler from dropping a bound that the verifier needs to see.
#define RW_OPAQUE(value) asm volatile("" : "+r"(value))
#else
#define RW_FUNCTION
#define RW_ENVIRONMENT extern
#define RW_OPAQUE(value) (void)(value)
#endif

// RW_UP_TO opens a loop that is safe to leave early. The verifier checks every iteration of a
// counted loop, and with task work it checks every function twice. But kernels with task work also
// have may_goto, which lets the verifier stop once an iteration reaches a state that it has seen.
// To make the states look alike, counters and masks include RW_HIDDEN_ZERO: the top half of the
// slot number, which is always 0 but unknown to the verifier.
#ifdef RW_TASK_WORK
#define RW_HIDDEN_ZERO(walk) ((walk)->process >> 32)
#define RW_UP_TO(walk, limit)                                                                      \
    for (uint64_t round_ = RW_HIDDEN_ZERO(walk); round_ < (limit) && RW_MAY_GO_ROUND(); round_++)
#define RW_MAY_GO_ROUND()                                                                          \
    ({                                                                                             \
        __label__ refused;                                                                         \
        bool allowed_ = false;                                                                     \
        asm goto("0: .short 0xe5; .long ((%l0 - 0b) / 8 - 1) & 0xffff; .short 0" : : : : refused); \
        allowed_ = true;                                                                           \
    refused:                                                                                       \
        allowed_;                                                                                  \
    })
#else
#define RW_HIDDEN_ZERO(walk) 0
#define RW_UP_TO(walk, limit) for (int round_ = 0; round_ < (limit); round_++)
#endif

#define rw_likely(condition) __builtin_expect(!!(condition), 1)
#define rw_unlikely(condition) __builtin_expect(!!(condition), 0)

#define RW_TRY(step)                                                                               \
    do {                                                                                           \
        Ending ending_ = (step);                                                                   \
        if (rw_unlikely(ending_))                                                                  \
            return ending_;                                                                        \
    } while (0)

// A product with this carries every bit of a number into the high ones.
#define RW_GOLDEN_RATIO 0x9e3779b97f4a7c15

#define RW_BIT(number) ((RegisterSet)1 << (number))
#define RW_ALL_REGISTERS (RW_BIT(REGISTER_COUNT) - 1)

// A word of a copy of memory, at any alignment.
RW_INLINE uint64_t rw_load(const uint8_t *bytes) {
#ifdef __bpf__
    typedef uint64_t __attribute__((may_alias)) word;
#else
    typedef uint64_t __attribute__((may_alias, aligned(1))) word;
#endif
    return *(const word *)bytes;
}

// rw_env_read copies the target's memory, and fails unless every byte can be read. rw_env_reach
// gives how many bytes of the stack, up to `most`, may be read ahead from an address.
#ifdef __bpf__
#include "user_memory.h"
RW_INLINE uint64_t rw_env_reach(Walk *walk, uint64_t address, uint64_t most) { return most; }
#else
extern Ending rw_env_read(Walk *walk, void *into, uint32_t size, uint64_t address);
extern uint64_t rw_env_reach(Walk *walk, uint64_t address, uint64_t most);
#endif
