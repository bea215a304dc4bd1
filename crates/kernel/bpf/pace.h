// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps a thread's loss to our walks small, however dear its stack is to walk.
#pragma once

#include "shared.h"

#define RW_THREAD_PACES 4096
#define RW_CPU_PACES 1024
// A thread could end before it has paid. Until it has run this long, it shares its CPU's debt.
#define RW_YOUTH_NS 250000000
// A thread may owe this much before it is walked less often.
#define RW_TOLERATED_DEBT_NS 1000000
// A debt is paid over about this many walks, so that no one sample gets a great weight by chance.
#define RW_INSTALMENTS 8

// Threads that share an entry share a debt. That changes how often they are walked, and no share.
struct rw_pace {
    // What the thread's walks have cost, deferred parts too, since a hook last took the bill.
    uint64_t unbilled_ns;
    uint64_t debt_ns;
    // Of the present block of ticks: its size, the ticks left, and how many follow the walked one.
    uint32_t block, left, chosen;
    // The stack that the thread last woke another from, and its hash with where that happened.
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

// The one that pays for the current thread's walks.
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

// How many ticks the current one stands for, or 0 if it is not to be walked. Each tick of a block
// is as likely to be the one, and the block's size is fixed beforehand, so every share stays true.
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
