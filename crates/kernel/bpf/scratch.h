// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Scratch memory, one slot for each walk in progress. An interrupt can land inside a walk, and some
// programs can be preempted, so slots are claimed atomically. Each CPU has its own slot, and all
// share some spares.
#pragma once

#include "pace.h"
#include "vma.h"

// The clock is read once in this many steps. A longer walk counts as deep.
#define RW_STEPS_BETWEEN_CLOCKS 32
// A step that seems to take longer was preempted, by the kernel or by a hypervisor.
#define RW_LONGEST_STEP_NS 2000
// A walk's fixed overhead, measured in steps.
#define RW_FIXED_STEPS 4

struct rw_scratch {
    uint64_t claimed;
    uint64_t provisional_keys;
    // In a CPU's own slot: the spare that it last found free.
    uint32_t last_spare;
    // The walk has reached the time limit for a hook that may not sleep.
    uint32_t is_overdue;
    // When the slot was claimed, the steps taken since, and the step at which to read the clock.
    uint64_t began_ns;
    uint32_t steps, next_clock;
    // Rate-limits deep walks that may not sleep: their time budget is used up until this time.
    uint64_t spent_until_ns;
    // The address space's ID, mixed into the key of a stack that has anonymous frames. Else 0.
    uint64_t key_salt;
    uint32_t has_user_stack, may_sleep;
    // The address of the last read that failed.
    uint64_t absent;
    // In a walk that was parked: its key, and the address that it waited for. Else 0.
    uint64_t resumed_key, paged_in;
    struct rw_lookup lookup;
    // `record` and the start of `walk` are sent as one block, so they must stay adjacent.
    UserRecord record;
    Walk walk;
    struct {
        KernelRecord record;
        struct rootward__frames frames;
    } kernel;
    struct {
        MemoryRecord record;
        uint64_t words[TEXT_SIZE / sizeof(uint64_t)];
    } text;
    struct {
        MemoryRecord record;
        uint64_t words[BYTES_AT_ONCE / sizeof(uint64_t)];
        // The size of the whole, which may take several records.
        uint64_t size;
    } bytes;
    // What a locator has done in its current call. All but `registers` is zero between calls.
    struct {
        Ending failure;
        uint32_t uses, known, took_entry, kept_frame;
        uint64_t registers[REGISTER_COUNT];
    } call;
};

_Static_assert(sizeof(struct rootward__frames) == KERNEL_FRAMES * sizeof(uint64_t), "");

// User space gives it an entry for each slot.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct rw_scratch);
} rw_scratch SEC(".maps");

RW_INLINE struct rw_scratch *rw_scratch_at(uint32_t slot) {
    return bpf_map_lookup_elem(&rw_scratch, &slot);
}

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, Tally);
} rw_tally SEC(".maps");

RW_INLINE Tally *rw_own_tally(void) {
    uint32_t zero = 0;
    return bpf_map_lookup_elem(&rw_tally, &zero);
}

RW_INLINE bool rw_try_claim(uint32_t slot) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch || *(volatile uint64_t *)&scratch->claimed ||
        __sync_val_compare_and_swap(&scratch->claimed, 0, 1))
        return false;
    scratch->began_ns = bpf_ktime_get_ns();
    scratch->steps = scratch->is_overdue = scratch->may_sleep = 0;
    return true;
}

// The search starts where the CPU's last one ended, so it is short and the slot's caches are warm.
RW_FUNCTION int rw_claim_spare(uint32_t own) {
    struct rw_scratch *scratch = rw_scratch_at(own);
    uint32_t first = scratch ? scratch->last_spare : own;
#pragma nounroll
    for (uint32_t tried = 0; tried < rw_config.spare_slots; tried++) {
        uint32_t spare = (first + tried) % rw_config.spare_slots;
        if (!rw_try_claim(spare))
            continue;
        if (scratch)
            scratch->last_spare = spare;
        return spare;
    }
    return -1;
}

// Returns the slot, or -1 if all are taken. A CPU that came online late may have none of its own.
__attribute__((always_inline)) int rootward__claim(void) {
    uint32_t own = rw_config.spare_slots + bpf_get_smp_processor_id();
    return rw_likely(rw_try_claim(own)) ? own : rw_claim_spare(own);
}

RW_INLINE uint64_t rw_provisional_key(struct rw_scratch *scratch) {
    uint64_t serial = scratch->walk.process << 44 | ++scratch->provisional_keys << 1;
    return serial | KEY_RECORDED | KEY_PROVISIONAL;
}

// Charges the walk's time to the thread, to the budget for deep walks, and to the statistics.
RW_FUNCTION int rw_charge(struct rw_scratch *scratch) {
    struct rw_pace *pace = rw_own_pace();
    Tally *tally = rw_own_tally();
    if (!scratch || !pace || !tally)
        return 0;
    uint64_t spent = bpf_ktime_get_ns() - scratch->began_ns;
    uint64_t most = (uint64_t)(scratch->steps + RW_FIXED_STEPS) * RW_LONGEST_STEP_NS;
    uint64_t bill = spent < most ? spent : most;
    if (scratch->may_sleep)
        spent = bill;
    else if (rw_unlikely(spent > rw_state.longest_hook_ns))
        rw_state.longest_hook_ns = spent;
    if (rw_config.tick_allowance_ns || rw_config.waits)
        pace->unbilled_ns += bill;
    tally->walks++;
    tally->walks_ns += spent;
    if (scratch->steps > RW_STEPS_BETWEEN_CLOCKS && !scratch->may_sleep) {
        uint64_t *until = &scratch->spent_until_ns;
        *until = (*until > scratch->began_ns ? *until : scratch->began_ns) + 2 * spent;
    }
    return 0;
}

RW_INLINE void rw_release_scratch(struct rw_scratch *scratch) {
    rw_charge(scratch);
    asm volatile("" ::: "memory");
    *(volatile uint64_t *)&scratch->claimed = 0;
}
