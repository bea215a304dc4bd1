// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Limits the time that a thread loses to our walks. Their cost is its debt, which each tick pays
// down by a fixed allowance. A thread in debt is walked less often, and its samples weigh more.
#pragma once

#include "shared.h"

#define RW_THREAD_PACES 4096
#define RW_CPU_PACES 1024
// A short-lived thread could exit in debt, so threads that have run less than this share one debt
// for each CPU.
#define RW_YOUTH_NS 250000000
// A thread may owe this much before it is walked less often.
#define RW_TOLERATED_DEBT_NS 1000000
// A debt is spread over about this many walks, so that no single sample gets a very large weight.
#define RW_INSTALMENTS 8

// Threads that share an entry share a debt. That affects how often they are walked, but does not
// bias the profile.
struct rw_pace {
    // The cost of the thread's walks, including deferred parts, since the last rw_take_bill.
    uint64_t unbilled_ns;
    uint64_t debt_ns;
    // One tick in each block is walked. These are the current block's size, the ticks left in it,
    // and how many ticks follow the chosen one.
    uint32_t block, left, chosen;
    // The key of the stack from which this thread last woke another, and a hash of that key with
    // the result of rw_waking_place.
    uint64_t waker_stack, waker_check;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RW_THREAD_PACES + RW_CPU_PACES);
    __type(key, uint32_t);
    __type(value, struct rw_pace);
} rw_paces SEC(".maps");

RW_INLINE uint64_t rw_span(uint64_t from, uint64_t to) { return to > from ? to - from : 0; }

RW_INLINE struct rw_pace *rw_thread_pace(void) {
    uint32_t index = (uint32_t)bpf_get_current_pid_tgid() % RW_THREAD_PACES;
    return bpf_map_lookup_elem(&rw_paces, &index);
}

// The entry that is charged for the current thread's walks.
RW_INLINE struct rw_pace *rw_own_pace(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    uint32_t index = task->se.sum_exec_runtime < RW_YOUTH_NS
                         ? RW_THREAD_PACES + bpf_get_smp_processor_id() % RW_CPU_PACES
                         : (uint32_t)task->pid % RW_THREAD_PACES;
    return bpf_map_lookup_elem(&rw_paces, &index);
}

RW_INLINE uint64_t rw_take_bill(struct rw_pace *pace) {
    uint64_t bill = pace->unbilled_ns;
    pace->unbilled_ns = 0;
    return bill;
}

// How many ticks the current one stands for, or 0 if it is skipped. The walked tick is chosen
// uniformly from a block whose size is fixed beforehand, so the profile stays unbiased.
RW_INLINE uint32_t rw_ticks_stood_for(struct rw_pace *pace) {
    uint64_t allowance = rw_config.tick_allowance_ns;
    if (!allowance)
        return 1;
    uint32_t left = pace->left;
    if (rw_likely(!left)) {
        uint64_t debt = pace->debt_ns + rw_take_bill(pace);
        left = 1 + rw_span(RW_TOLERATED_DEBT_NS, debt) / (RW_INSTALMENTS * allowance);
        pace->debt_ns = rw_span(left * allowance, debt);
        if (rw_likely(left == 1))
            return 1;
        pace->block = left;
        pace->chosen = bpf_get_prandom_u32() % left;
    }
    pace->left = left - 1;
    return left - 1 == pace->chosen ? pace->block : 0;
}
