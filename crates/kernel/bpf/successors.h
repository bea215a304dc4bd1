// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Switching to a later set of programs, which has more runtimes linked in and shares our maps. Each
// event must be counted by exactly one set.
#pragma once

#include "shared.h"

// Declares the slot for a program's successor. The first set stays attached, and tail-calls
// whatever user space has put there.
#define RW_SUCCESSOR_OF(program)                                                                   \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_PROG_ARRAY);                                                     \
        __uint(max_entries, 1);                                                                    \
        __type(key, uint32_t);                                                                     \
        __type(value, uint32_t);                                                                   \
    } program##_next SEC(".maps")

// The index is hidden from the verifier. For a constant one the kernel patches the program's code
// at each update, which can crash kernels before 6.7: see prog_array_map_poke_run().
#define RW_YIELD_TO_SUCCESSOR(program, context)                                                    \
    if (!rw_config.program_set)                                                                    \
    bpf_tail_call(context, &program##_next, rw_state.zero)

// The hits that the successor has counted, by thread and group of sites. User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, uint32_t);
} rw_counted_hits SEC(".maps");

// A sleepable program cannot make a tail call. So a uprobe's successor is attached beside it for a
// moment, and runs first: see consumer_add(). It marks each hit, which the older one then skips.
RW_FUNCTION int rw_takes_uprobe_hit(uint64_t site) {
    uint32_t successor = rw_state.handing_over_to;
    if (rw_likely(!successor))
        return true;
    uint64_t hit = bpf_get_current_pid_tgid() << 32 | site >> SITE_GROUP_SHIFT;
    if (successor != rw_config.program_set)
        return bpf_map_delete_elem(&rw_counted_hits, &hit) != 0;
    bpf_map_update_elem(&rw_counted_hits, &hit, &successor, BPF_ANY);
    return true;
}
