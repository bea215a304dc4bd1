// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps mappings from one walk to the next, which saves a search of the process's tree and of our
// directory. A mapping is reused only if the tree, the directory and its file are all unchanged.
#pragma once

#include "memory.h"
#include "vma.h"

#define rw_has_seqcount() bpf_core_field_exists(struct mm_struct, mm_lock_seq.sequence)

// From Linux 6.4, the kernel counts the times that it has locked the tree for a change: see
// vma_end_write_all().
#define rw_can_keep_mappings()                                                                     \
    (rw_has_seqcount() || bpf_core_field_exists(struct mm_struct___plain_count, mm_lock_seq))

RW_INLINE struct rw_kept_space *rw_kept_space(struct rw_scratch *scratch) {
    return &scratch->kept[rw_mix(0, scratch->lookup.mm) % RW_KEPT_SPACES];
}

RW_INLINE uint64_t rw_stamp(uint64_t mm) {
    uint64_t changes = rw_has_seqcount() ? RW_READ(mm_struct, mm, mm_lock_seq.sequence)
                                         : RW_READ(mm_struct___plain_count, mm, mm_lock_seq);
    return rw_mix(rw_mix(rw_mix(0, rw_address_space(mm)), changes), rw_state.publications);
}

// Returns whether it has set the walk's mapping. It must come before a lookup whose result is to be
// kept, so that a change during that lookup outdates the result.
RW_FUNCTION int rw_recall_mapping(struct rw_scratch *scratch, uint64_t address) {
    // Linux 6.1 verifies this even though nothing calls it.
    if (!scratch || !rw_can_keep_mappings())
        return false;
    struct rw_kept_space *space = rw_kept_space(scratch);
    uint64_t stamp = rw_stamp(scratch->lookup.mm), index = 0;
    uint64_t count = space->stamp == stamp ? space->count : 0;
    while (index < RW_KEPT_MAPPINGS && !rw_is_in(&space->mappings[index].mapping, address))
        index++;
    // Read back through memory, so that the verifier checks the rest once.
    space->found = index;
    index = *(volatile uint64_t *)&space->found;
    if (index < RW_KEPT_MAPPINGS && index < count) {
        const struct rw_kept_mapping *kept = &space->mappings[index];
        // A file can be overwritten in place, with no change to any mapping.
        if (!kept->inode || rw_file_key(kept->inode) == kept->key) {
            scratch->walk.mapping = kept->mapping;
            return true;
        }
        count = 0;
    }
    space->stamp = stamp;
    space->count = count;
    return false;
}

// Keeps the mapping that has just been looked up.
RW_INLINE void rw_keep_mapping(struct rw_scratch *scratch) {
    struct rw_kept_space *space = rw_kept_space(scratch);
    const Vma *vma = &scratch->lookup.vma;
    space->mappings[space->count++ % RW_KEPT_MAPPINGS] =
        (struct rw_kept_mapping){scratch->walk.mapping, vma->inode, vma->key};
}
