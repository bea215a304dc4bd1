// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions that the walker needs from its environment. BPF and user space each supply them.
#pragma once

#include "walker_types.h"

#define RW_INLINE static inline __attribute__((always_inline))

#ifdef __bpf__
// A global function is verified once, not at each call. The verifier takes its pointers as
// possibly null, so it must check them.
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

// Each returns ENDING_STEPPED if the walk can go on, else how it ends.

// Copies the target's memory. It fails unless every byte can be read.
RW_ENVIRONMENT Ending rw_env_read(Walk *walk, void *into, uint32_t size, uint64_t address);

// Copies the eight bytes of code before `address`, a return address in walk->mapping.
// ENDING_NO_RULES means that the code can no longer be read.
RW_ENVIRONMENT Ending rw_env_code_before(Walk *walk, uint64_t *into, uint64_t address);

// Sets walk->mapping to the executable mapping that holds `address`.
RW_ENVIRONMENT Ending rw_env_mapping(Walk *walk, uint64_t address);

// Finds the rule for a frame in walk->mapping.
RW_ENVIRONMENT Ending rw_env_rule(Walk *walk, Rule *into, uint64_t frame);

// Returns the return address that a uretprobe replaced at stack address `slot`, or 0.
RW_ENVIRONMENT uint64_t rw_env_taken_return(Walk *walk, uint64_t slot);
