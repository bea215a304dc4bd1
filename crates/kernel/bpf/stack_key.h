// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines the rest of what rootward.h declares, including how a parked walk is resumed.
#pragma once

#include "keys.h"
#include "samples.h"
#include "walk.h"

RW_FUNCTION int rootward_is_target(void) { return rw_is_target(bpf_get_current_task_btf()); }

// The address that one of the current task's parked walks waits for, or 0.
RW_FUNCTION __u64 rw_absent_address(void) {
    for (uint32_t way = 0; way < RW_PARKING_WAYS; way++) {
        uint64_t key = 0;
        Parked *parked = rw_own_parked(way, &key);
        if (!parked)
            continue;
        // If something else has brought the page in, the thread may have returned through it
        // without a fault. The stack may then have changed, so the walk is dropped.
        uint64_t word;
        if (!parked->is_guarded || bpf_probe_read_user(&word, sizeof(word), (void *)parked->absent))
            return parked->absent;
        rw_take_parked(parked, key);
    }
    return 0;
}

// Loads the walk that waited for `address` into a scratch slot. Returns the slot, or -1.
RW_FUNCTION int rw_resume(__u64 address) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    int slot = rootward__claim();
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch) {
        rw_abandon_parked(address, 0);
        return -1;
    }
    rw_ready_scratch(scratch, slot, task);
    scratch->may_sleep = scratch->has_user_stack = true;
    if (rw_unpark(scratch, address, rw_saved_sp(user)) && rootward__allow_steps(slot))
        return slot;
    rw_release_scratch(scratch);
    return -1;
}

// One loop both faults pages in and steps, since a second would take another nested call.
__hidden RW_FUNCTION long rootward__page_in_or_step(__u32 index, int *slot) {
    struct rw_scratch *scratch = rw_scratch_at(*slot);
    if (!scratch) {
        uint64_t address = rw_absent_address(), word;
        if (!address)
            return 1;
        bpf_copy_from_user(&word, sizeof(word), (void *)address);
        *slot = rw_resume(address);
    } else if (rw_take_step(scratch) || scratch->walk.steps >= STEP_LIMIT) {
        rootward__key(*slot, 0);
        *slot = -1;
    }
    return 0;
}

// Each object is built with and without this part. Kernels without task work would count it towards
// the limit on call depth, although it never runs there.
#ifdef RW_TASK_WORK
#include "task_work.h"

#define RW_EVERYWHERE (1ull << 62)

static int rw_on_return_to_user(struct bpf_map *map, void *key, void *value) {
    rootward__page_in();
    return 0;
}

// Marks the current task's parked walks as having work scheduled. Returns whether any had none.
RW_INLINE bool rw_has_newly_parked(void) {
    bool any = false;
    for (uint32_t way = 0; way < RW_PARKING_WAYS; way++) {
        uint64_t key = 0;
        Parked *parked = rw_own_parked(way, &key);
        if (parked && !parked->will_resume)
            any = parked->will_resume = true;
    }
    return any;
}

// Schedules task work that resumes the current task's parked walks before its stack can change. It
// is hidden so that it is verified as part of its caller: a global function would count as
// sleeping.
__hidden RW_FUNCTION int rootward__arrange_finish(void) {
    if (!rw_has_newly_parked())
        return 0;
    for (int attempt = 0; attempt < 4; attempt++) {
        if (rw_schedule_work(bpf_get_prandom_u32() & (RW_TASK_WORKS - 1), rw_on_return_to_user))
            return 0;
    }
    return rw_abandon_parked(0, RW_EVERYWHERE);
}
#else
__hidden RW_FUNCTION int rootward__arrange_finish(void) { return 0; }
#endif
