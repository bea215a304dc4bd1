// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Scratch memory, one slot for each walk in progress.
#pragma once

#include "kernel.h"

#include "common.h"
#include "kernel_types.h"

#define MAPLE_MOST_PIVOTS 15

// A search of a process's tree of mappings.
struct rw_lookup {
    Vma vma;
    uint64_t mm;
    // The tree entry reached so far, and the first address of its slot.
    uint64_t entry, slot_start;
    uint64_t pivots[MAPLE_MOST_PIVOTS];
};

#define RW_KEPT_SPACES 8
#define RW_KEPT_MAPPINGS 8

// Mappings that earlier walks found in one address space: see kept_mappings.h.
struct rw_kept_space {
    uint64_t stamp, count, found;
    struct rw_kept_mapping {
        Mapping mapping;
        // Its file's inode, or 0, and the key that the file had.
        uint64_t inode, key;
    } mappings[RW_KEPT_MAPPINGS];
};

struct rw_scratch {
    uint64_t claimed;
    uint64_t provisional_keys;
    // In a CPU's own slot: the spare that it last found free.
    uint32_t last_spare;
    // The walk has reached the time limit for a hook that may not sleep.
    uint32_t is_overdue;
    // When the slot was claimed, and when the walk last read the clock.
    uint64_t began_ns, clocked_ns;
    uint64_t longest_stall_ns;
    // The step at which to read the clock next.
    uint32_t next_clock;
    // How many more blocks of memory the snapshot may have, and the next one to send.
    uint32_t blocks_left;
    uint64_t next_block;
    // Rate-limits deep walks that may not sleep: their time budget is used up until this time.
    uint64_t spent_until_ns;
    uint32_t has_user_stack, may_sleep;
    // In a walk that was parked: its key, and the address that it waited for. Else 0.
    uint64_t resumed_key, paged_in;
    struct rw_lookup lookup;
    struct rw_kept_space kept[RW_KEPT_SPACES];
    // `record` and the start of `walk` are sent as one block, so they must stay adjacent.
    UserRecord record;
    Walk walk;
    struct {
        KernelRecord record;
        uint64_t frames[KERNEL_FRAMES];
    } kernel;
    // Where the walk stood, and how it ended, while runtimes capture memory for its snapshot.
    struct {
        RuntimeCursor runtime;
        uint64_t pending_frame;
        uint32_t flags;
        Ending ending;
    } capture;
};

// User space gives it an entry for each slot. It is weak because the locators' object has it too.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct rw_scratch);
} rw_scratch __weak SEC(".maps");

RW_INLINE struct rw_scratch *rw_scratch_at(uint32_t slot) {
    return bpf_map_lookup_elem(&rw_scratch, &slot);
}
