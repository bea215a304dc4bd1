// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Computes a finished walk's key, and sends its frames the first time that they are seen.
#pragma once

#include "park.h"

// A cache of the keys already sent. User space clears it now and then, to learn which are in use.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, SEEN_KEYS);
    __type(key, uint32_t);
    __type(value, uint64_t);
} rw_seen SEC(".maps");

RW_INLINE uint64_t *rw_seen_entry(uint64_t key) {
    uint32_t index = key >> 8 & (SEEN_KEYS - 1);
    return bpf_map_lookup_elem(&rw_seen, &index);
}

RW_INLINE uint64_t rw_key_of(uint64_t hash, uint64_t rest) {
    return ((hash | KEY_RECORDED) & ~KEY_PROVISIONAL) | (rest & KEY_PROVISIONAL);
}

RW_FUNCTION int rw_send_walk(struct rw_scratch *scratch, uint32_t kind) {
    if (!scratch)
        return false;
    UserRecord *record = &scratch->record;
    record->kind = kind;
    record->pending_frame = scratch->walk.pending_frame;
    record->time_ns = bpf_ktime_get_ns();
    rw_task_numbers(bpf_get_current_task_btf(), &record->pid, &record->tid);
    uint64_t count = scratch->walk.cursor.frame_count;
    RW_OPAQUE(count);
    if (count > FRAME_CAPACITY)
        return false;
    uint64_t size = sizeof(*record) + sizeof(Cursor) + count * sizeof(uint64_t);
    // Wake user space at once for a snapshot, whose files must be opened before they disappear, and
    // for a parked walk, which it may have to finish.
    return rw_send(record, size, kind == RECORD_SNAPSHOT || (record->rest && !scratch->may_sleep));
}

RW_INLINE bool rw_user_space_can_go_on(Ending ending) {
    return ending == ENDING_UNKNOWN_FILE || ending == ENDING_UNKNOWN_CODE ||
           ending == ENDING_COMPLEX_RULE || ending == ENDING_MAPPING_UNREAD ||
           ending == ENDING_RUNTIME_UNREADY;
}

RW_INLINE uint64_t rw_user_key(struct rw_scratch *scratch) {
    UserRecord *record = &scratch->record;
    record->rest = 0;
    if (rw_unlikely(record->ending == ENDING_NO_CALLER) &&
        rw_is_on_fiber(&scratch->lookup, bpf_get_current_task_btf(),
                       scratch->walk.cursor.registers[REGISTER_SP]))
        record->ending = ENDING_WHOLE;
    // A walk that ran out of time can be parked only with task work, which runs before the thread
    // returns to user mode. Its pages are present, so no fault would reveal a change to the stack.
    bool waits = scratch->is_overdue && rw_config.deferral == DEFERRAL_TASK_WORK;
    if (rw_unlikely(rw_user_space_can_go_on(record->ending) ||
                    (scratch->is_overdue && !waits && rw_rest_fits_snapshot(scratch)))) {
        // Even with no room for the stack's pages, the registers let user space find the leaf.
        bool lacks_leaf = !scratch->walk.cursor.frame_count && !scratch->walk.pending_frame;
        if (rw_snapshot_fits() || (lacks_leaf && rw_sixteenths_of_ring_used() < 14)) {
            record->key = rw_snapshot_key(scratch);
            rw_send_stack(scratch);
            return rw_send_walk(scratch, RECORD_SNAPSHOT) ? record->key : KEY_LOST_RING;
        }
        record->ending = ENDING_SNAPSHOT_DROPPED;
    }
    if (rw_unlikely(waits))
        scratch->walk.absent = scratch->walk.cursor.registers[REGISTER_SP];
    if (rw_unlikely(waits || record->ending == ENDING_PAGE_ABSENT))
        record->rest = rw_park(scratch);
    if (!record->rest && rw_keep_pending(&scratch->walk))
        record->ending = ENDING_TOO_DEEP;

    uint64_t hash = rw_mix(scratch->walk.hash, record->ending);
    // An address of generated code means something only in one process, and for a while.
    if (rw_unlikely(scratch->walk.frame_bits & FRAME_ANONYMOUS))
        hash = rw_mix(rw_mix(hash, rw_address_space(scratch->lookup.mm)),
                      bpf_ktime_get_ns() >> GENERATION_SHIFT);
    record->key = scratch->resumed_key ?: rw_key_of(rw_mix(hash, record->rest), record->rest);
    uint64_t key = record->key, *seen = rw_seen_entry(key);
    if (!seen || *seen == key)
        return key;
    if (!rw_send_walk(scratch, RECORD_USER))
        return KEY_LOST_RING;
    if (!(key & KEY_PROVISIONAL))
        *seen = key;
    return key;
}

RW_FUNCTION uint64_t rw_join_kernel_stack(int slot, uint64_t count, uint64_t user_key) {
    struct rootward__frames *frames = bpf_map_lookup_elem(&rootward__kernel_frames, &slot);
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!frames || !scratch)
        return user_key;
    uint64_t hash = rw_mix(0, user_key);
    for (uint64_t index = 0; index < KERNEL_FRAMES && index < count; index++)
        hash = rw_mix(hash, frames->addresses[index]);
    uint64_t key = rw_key_of(hash, user_key);
    uint64_t *seen = rw_seen_entry(key);
    if (!seen || *seen == key)
        return key;

    scratch->kernel.record =
        (KernelRecord){RECORD_KERNEL, count, key, user_key, bpf_ktime_get_boot_ns()};
    count = *(volatile uint32_t *)&scratch->kernel.record.frame_count;
    if (count > KERNEL_FRAMES)
        return user_key;
    bpf_probe_read_kernel(scratch->kernel.frames, count * sizeof(uint64_t), frames);
    if (!rw_send(&scratch->kernel, sizeof(KernelRecord) + count * sizeof(uint64_t), false))
        return KEY_LOST_RING;
    if (!(key & KEY_PROVISIONAL))
        *seen = key;
    return key;
}

RW_INLINE uint64_t rw_whole_key(struct rw_scratch *scratch, int slot, int kernel_bytes) {
    uint64_t key = scratch->has_user_stack ? rw_user_key(scratch) : KEY_NONE;
    if (kernel_bytes > 0)
        key = rw_join_kernel_stack(slot, (uint32_t)kernel_bytes / sizeof(uint64_t), key);
    return key;
}

// Returns the key of the slot's user and kernel frames together, and releases the slot.
RW_FUNCTION __u64 rootward__key(int slot, int kernel_bytes) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch)
        return KEY_LOST_SCRATCH;
    uint64_t key = rw_whole_key(scratch, slot, kernel_bytes);
    rw_release_scratch(scratch);
    return key;
}
