// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Samples of any perf event. A precise sample reports an instruction that ran before the interrupt,
// and the stack may have changed since. So the walk starts where the interrupt landed, and the
// precise instruction is sent separately, for user space to splice on as the leaf.
#pragma once

#include "keys.h"
#include "walk.h"

// Values from here up are PERF_CONTEXT_* markers, found in call chains that perf collected itself.
#define RW_FIRST_CONTEXT_MARKER ((uint64_t)-4095)

_Static_assert(__builtin_offsetof(struct rootward__sample, branches) == sizeof(SampleRecord), "");

RW_INLINE SampleRecord *rw_sample_at(int slot) {
    return bpf_map_lookup_elem(&rootward__samples, &slot);
}

// Only some events' chains start with a marker. It is dropped so that equal stacks get equal keys.
RW_INLINE int rw_drop_context_marker(struct rootward__frames *frames, int kernel_bytes) {
    if (kernel_bytes <= 0 || frames->addresses[0] < RW_FIRST_CONTEXT_MARKER)
        return kernel_bytes;
    volatile __u64 *addresses = frames->addresses;
#pragma nounroll
    for (int index = 1; index < KERNEL_FRAMES; index++)
        addresses[index - 1] = addresses[index];
    return kernel_bytes - sizeof(uint64_t);
}

// This runs before the walk, which usually starts in the same mapping and so reuses the lookup.
RW_INLINE void rw_note_user_leaf(struct rw_scratch *scratch, SampleRecord *sample, uint64_t ip) {
    uint64_t frame = 0;
    Ending ending = rw_place(&scratch->walk, &frame, ip);
    sample->leaf_kind = ending ? LEAF_ADDRESS : LEAF_FRAME;
    sample->leaf = ending ? ip : frame;
    scratch->walk.frame_bits |= ending ? 0 : frame;
    if (ending == ENDING_UNKNOWN_FILE)
        sample->vma = scratch->lookup.vma;
}

// Notes the sample's registers, after rootward__begin. Returns how many kernel bytes are left.
RW_FUNCTION int rootward__note_sample(int slot, int kernel_bytes, __u64 ip, __u64 flags, __u64 sp) {
    struct rootward__frames *frames = bpf_map_lookup_elem(&rootward__kernel_frames, &slot);
    struct rw_scratch *scratch = rw_scratch_at(slot);
    SampleRecord *sample = rw_sample_at(slot);
    if (!frames || !scratch || !sample)
        return 0;
    sample->leaf_kind = LEAF_NONE;
    sample->vma.key = 0;
    // The compiler passes garbage for an argument that is never read, and the verifier minds.
    asm volatile("" : : "r"(ip), "r"(flags), "r"(sp));
    // With no precise events only the side counts, and a program that was built for other registers
    // does no harm.
    if (!RW_HAS_PRECISE_EVENTS)
        ip = kernel_bytes > 0 ? -1 : 0;
    if (rw_state.excluded & (rw_is_kernel_address(ip) ? EXCLUDES_KERNEL : EXCLUDES_USER)) {
        sample->leaf_kind = LEAF_EXCLUDED;
        scratch->has_user_stack = false;
        return 0;
    }
    kernel_bytes = rw_drop_context_marker(frames, kernel_bytes);

    // A precise sample's cs is derived from its ip (see set_linear_ip()), so only the call chain
    // shows whether the interrupt landed in the kernel.
    bool in_kernel = kernel_bytes > 0;
    const struct pt_regs *user = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    if (in_kernel && rw_is_crossing(rw_number((uint64_t)user), sp))
        scratch->record.ending = ENDING_REGISTERS_IN_FLUX;
    if (rw_may_be_made_up(ip, flags))
        return kernel_bytes;
    // The verifier forbids one instruction to load through two kinds of pointer, so stop the
    // compiler from merging this load with the one below.
    uint64_t landed_in_user = rw_saved_pc(user);
    RW_OPAQUE(landed_in_user);
    if (ip == (in_kernel ? frames->addresses[0] : landed_in_user))
        return kernel_bytes;
    if (rw_is_kernel_address(ip)) {
        sample->leaf_kind = LEAF_KERNEL;
        sample->leaf = ip;
    } else if (scratch->has_user_stack) {
        rw_note_user_leaf(scratch, sample, ip);
    }
    return kernel_bytes;
}

// A raw address is only meaningful in one process at one time, so a sample that has any gets a
// unique key.
RW_INLINE uint64_t rw_join_sample(struct rw_scratch *scratch, SampleRecord *sample, uint64_t stack,
                                  uint64_t branch_bytes) {
    bool has_addresses = branch_bytes || sample->leaf_kind == LEAF_ADDRESS;
    uint64_t hash = rw_mix(rw_mix(sample->leaf_kind, stack), sample->leaf);
    uint64_t key = has_addresses ? rw_provisional_key(scratch) : rw_key_of(hash, stack);
    uint64_t *seen = rw_seen_entry(key);
    if (!seen || *seen == key)
        return key;
    sample->kind = RECORD_SAMPLE;
    sample->key = key;
    sample->stack = stack;
    sample->time_ns = bpf_ktime_get_ns();
    rw_task_numbers(bpf_get_current_task_btf(), &sample->pid, &sample->tid);
    RW_OPAQUE(branch_bytes);
    if (branch_bytes > sizeof(struct rootward__sample) - sizeof(*sample) ||
        !rw_send(sample, sizeof(*sample) + branch_bytes, sample->leaf_kind == LEAF_ADDRESS))
        return KEY_LOST_RING;
    if (!(key & KEY_PROVISIONAL))
        *seen = key;
    return key;
}

// As rootward__key, with the sample's leaf and branches.
RW_FUNCTION __u64 rootward__sample_key(int slot, int kernel_bytes, int branch_bytes) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    SampleRecord *sample = rw_sample_at(slot);
    if (!scratch || !sample)
        return KEY_LOST_SCRATCH;
    uint64_t key = rw_whole_key(scratch, slot, kernel_bytes);
    if (sample->leaf_kind == LEAF_EXCLUDED)
        key = KEY_EXCLUDED;
    else if (sample->leaf_kind != LEAF_NONE || branch_bytes > 0)
        key = rw_join_sample(scratch, sample, key, branch_bytes > 0 ? branch_bytes : 0);
    rw_release_scratch(scratch);
    return key;
}
