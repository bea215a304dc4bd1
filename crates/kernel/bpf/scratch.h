// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Claims a slot of scratch memory for a walk. An interrupt can land inside a walk, and some
// programs can be preempted, so slots are claimed atomically. Each CPU has its own slot, and all
// share some spares.
#pragma once

#include "pace.h"
#include "vma.h"

// The clock is read once in this many steps. A longer walk counts as deep.
#define RW_STEPS_BETWEEN_CLOCKS 32
// A step that seems to take longer was preempted, by the kernel or by a hypervisor.
#define RW_LONGEST_STEP_NS 2000
// Deep walks that may not sleep get half of a CPU's time, and may overdraw that by this much.
#define RW_DEEP_BURST_NS 10000000
// A walk's fixed overhead, measured in steps.
#define RW_FIXED_STEPS 4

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

RW_INLINE bool rw_try_claim(uint32_t slot, uint64_t now) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch || *(volatile uint64_t *)&scratch->claimed ||
        __sync_val_compare_and_swap(&scratch->claimed, 0, 1))
        return false;
    scratch->began_ns = now;
    scratch->walk.steps = scratch->is_overdue = scratch->may_sleep = 0;
    return true;
}

// The search starts where the CPU's last one ended, so it is short and the slot's caches are warm.
RW_FUNCTION int rw_claim_spare(uint32_t own, uint64_t now) {
    struct rw_scratch *scratch = rw_scratch_at(own);
    uint32_t first = scratch ? scratch->last_spare : own;
#pragma nounroll
    for (uint32_t tried = 0; tried < rw_config.spare_slots; tried++) {
        uint32_t spare = (first + tried) % rw_config.spare_slots;
        if (!rw_try_claim(spare, now))
            continue;
        if (scratch)
            scratch->last_spare = spare;
        return spare;
    }
    return -1;
}

// Returns the slot, or -1 if all are taken. A CPU that came online late may have none of its own.
RW_INLINE int rw_claim_at(uint64_t now) {
    uint32_t own = rw_config.spare_slots + bpf_get_smp_processor_id();
    return rw_likely(rw_try_claim(own, now)) ? own : rw_claim_spare(own, now);
}

__attribute__((always_inline)) int rootward__claim(void) { return rw_claim_at(bpf_ktime_get_ns()); }

RW_INLINE uint64_t rw_provisional_key(struct rw_scratch *scratch) {
    uint64_t serial = scratch->walk.process << 44 | ++scratch->provisional_keys << 1;
    return serial | KEY_RECORDED | KEY_PROVISIONAL;
}

// A resumed walk keeps its key, and so does one whose runtimes have sent memory under it.
RW_INLINE uint64_t rw_snapshot_key(struct rw_scratch *scratch) {
    return scratch->walk.snapshot_key ?: scratch->resumed_key ?: rw_provisional_key(scratch);
}

// Charges the walk's time to the thread, to the budget for deep walks, and to the statistics.
RW_FUNCTION int rw_charge(struct rw_scratch *scratch) {
    struct rw_pace *pace = rw_own_pace();
    Tally *tally = rw_own_tally();
    if (!scratch || !pace || !tally)
        return 0;
    uint64_t spent = bpf_ktime_get_ns() - scratch->began_ns;
    uint64_t most = (uint64_t)(scratch->walk.steps + RW_FIXED_STEPS) * RW_LONGEST_STEP_NS;
    uint64_t bill = spent < most ? spent : most;
    if (scratch->may_sleep)
        spent = bill;
    else if (rw_unlikely(spent > rw_state.longest_hook_ns))
        rw_state.longest_hook_ns = spent;
    if (rw_config.tick_allowance_ns || rw_config.waits)
        pace->unbilled_ns += bill;
    tally->walks++;
    tally->walks_ns += spent;
    if (scratch->walk.steps > RW_STEPS_BETWEEN_CLOCKS && !scratch->may_sleep) {
        uint64_t *until = &scratch->spent_until_ns;
        // One walk in which the CPU was taken away must not use up the budget of those after it.
        uint64_t charge = 2 * spent < RW_DEEP_BURST_NS ? 2 * spent : RW_DEEP_BURST_NS;
        *until = (*until > scratch->began_ns ? *until : scratch->began_ns) + charge;
    }
    return 0;
}

RW_INLINE void rw_free_scratch(struct rw_scratch *scratch) { rw_store_last(&scratch->claimed, 0); }

RW_INLINE void rw_release_scratch(struct rw_scratch *scratch) {
    rw_charge(scratch);
    rw_free_scratch(scratch);
}
