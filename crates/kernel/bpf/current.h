// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The walker's environment in BPF: it walks the current task. walk->process is the scratch slot.
#pragma once

#include "kept_mappings.h"
#include "scratch.h"
#include "tables.h"
#include "walker.h"

// The kernel's limit on nested uretprobes, MAX_URETPROBE_DEPTH.
#define RW_MOST_RETURN_PROBES 64

// Sets what a runtime's steps need to know of the thread.
RW_INLINE void rw_note_thread(Cursor *cursor, struct task_struct *task) {
    cursor->thread_pointer = rw_current_thread_pointer(task);
    cursor->address_space = rw_address_space(rw_number((uint64_t)task->mm));
}

// Code that has not run since fork may not be paged in. User space can then read it from the file.
RW_INLINE Ending rw_env_code_before(Walk *walk, uint64_t *into, uint64_t address) {
    uint64_t available = address - walk->mapping.start;
    uint64_t missing = available < sizeof(*into) ? sizeof(*into) - available : 0;
    if (bpf_probe_read_user(into, sizeof(*into), (void *)(address - sizeof(*into) + missing)))
        return ENDING_MAPPING_UNREAD;
    *into <<= 8 * missing & 63;
    return ENDING_STEPPED;
}

// A JIT's mapping gets a new key whenever it grows. What a runtime has claimed of it stays valid,
// so such a mapping is accepted before user space has listed it. A forked child may share
// a claimed mapping, and then needs claims of its own.
RW_INLINE Ending rw_take_generated(Walk *walk, const struct rw_lookup *lookup, bool is_listed,
                                   bool needs_claims) {
    uint64_t address_space = rw_address_space(lookup->mm);
    uint32_t *claims = bpf_map_lookup_elem(&rw_claims, &address_space);
    if (!claims && needs_claims)
        return ENDING_UNKNOWN_FILE;
    walk->mapping = (Mapping){lookup->vma.start, lookup->vma.end - lookup->vma.start,
                              FRAME_ANONYMOUS, claims ? *claims : 0};
    walk->mapping.rules |= is_listed ? 0 : MAPPING_IS_UNLISTED;
    return ENDING_STEPPED;
}

RW_INLINE Ending rw_look_up_mapping(Walk *walk, struct rw_scratch *scratch, uint64_t address) {
    const Vma *vma = &scratch->lookup.vma;
    Ending ending = rw_find_vma(&scratch->lookup, address);
    if (!ending && !(vma->flags & VM_EXEC))
        ending = ENDING_OUTSIDE_CODE;
    // A guessed address is often invalid. If one from CFI is, the lookup may have raced with a
    // change to the tree, so user space tries again.
    if (ending)
        return walk->cursor.flags & (CURSOR_UNPROVEN | CURSOR_IN_RUNTIME) ? ending
                                                                          : ENDING_MAPPING_UNREAD;

    uint64_t key = vma->key;
    DirectoryEntry *entry = bpf_map_lookup_elem(&rw_directory, &key);
    if (rw_unlikely(entry && entry->first_frame == BY_PLACEMENT)) {
        key = vma->key + vma->start - vma->offset;
        entry = bpf_map_lookup_elem(&rw_directory, &key);
    }
    if (!entry)
        return vma->inode ? ENDING_UNKNOWN_FILE
                          : rw_take_generated(walk, &scratch->lookup, false, true);
    // An evicted entry is reused at once, and this walk may have been preempted, so validate it.
    uint64_t first_frame = *(volatile uint64_t *)&entry->first_frame;
    uint64_t rules = *(volatile uint64_t *)&entry->rules;
    if (rw_unlikely(entry->check != key + first_frame + rules * DIRECTORY_CHECK_FACTOR))
        return ENDING_MAPPING_UNREAD;
    if (first_frame == FRAME_ANONYMOUS)
        return rw_take_generated(walk, &scratch->lookup, true, rules);
    walk->mapping =
        (Mapping){vma->start, vma->end - vma->start, first_frame + vma->offset - vma->start, rules};
    return ENDING_STEPPED;
}

RW_INLINE Ending rw_env_mapping(Walk *walk, uint64_t address) {
    struct rw_scratch *scratch = rw_scratch_at(walk->process);
    if (!scratch || rw_state.snapshots_only)
        return ENDING_MAPPING_UNREAD;
    if (rw_can_keep_mappings() && rw_recall_mapping(scratch, address))
        return ENDING_STEPPED;
    RW_TRY(rw_look_up_mapping(walk, scratch, address));
    if (rw_can_keep_mappings() && !rw_is_unlisted(&walk->mapping))
        rw_keep_mapping(scratch);
    return ENDING_STEPPED;
}

RW_INLINE uint64_t rw_return_probes(void) {
    uint64_t probes = rw_number((uint64_t)bpf_get_current_task_btf()->utask);
    return probes ? RW_READ(uprobe_task, probes, return_instances) : 0;
}

RW_FUNCTION uint64_t rw_taken_return(uint64_t sp) {
    uint64_t instance = rw_return_probes();
    for (int depth = 0; depth < RW_MOST_RETURN_PROBES && instance; depth++) {
        if (RW_READ(return_instance, instance, stack) == sp)
            return RW_READ(return_instance, instance, orig_ret_vaddr);
        instance = RW_READ(return_instance, instance, next);
    }
    return 0;
}

RW_INLINE uint64_t rw_env_taken_return(Walk *walk, uint64_t sp) { return rw_taken_return(sp); }
