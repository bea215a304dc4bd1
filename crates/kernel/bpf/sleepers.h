// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Counts the waits that are still open when a recording ends. User space lists the sleeping
// threads, copies their stacks, and then closes their waits. If a wait is still open by then, its
// thread has not run, so the copy is valid.
#pragma once

#include "waits.h"

struct rw_sleeper {
    Sleeper sent;
    struct rw_lookup lookup;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct rw_sleeper);
} rw_sleeper SEC(".maps");

RW_INLINE bool rw_is_off_cpu(const struct rw_timeline *timeline, struct task_struct *task) {
    return timeline->since_ns ? timeline->off_cpu : !BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
}

// Creates a timeline only after the recording has ended. Earlier, one created for a thread that is
// exiting would never be freed.
RW_INLINE struct rw_timeline *rw_living_timeline(struct task_struct *task) {
    if (!task || task->exit_state)
        return NULL;
    return rw_state.ended_ns ? rw_timeline_of(task) : rw_known_timeline(task);
}

SEC("?iter/task")
int rw_list_sleepers(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    uint32_t zero = 0;
    struct rw_sleeper *sleeper = bpf_map_lookup_elem(&rw_sleeper, &zero);
    struct rw_timeline *timeline = rw_living_timeline(task);
    if (!task || !sleeper || !timeline || timeline->closed || !rw_is_off_cpu(timeline, task))
        return 0;

    Sleeper *sent = &sleeper->sent;
    const struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    int bytes = bpf_get_task_stack(task, sent->kernel, sizeof(sent->kernel), 0);
    sent->kernel_count = bytes > 0 ? (uint32_t)bytes / 8 : 0;
    sent->task = task->pid;
    sent->early_stack = timeline->counted.event.place.stack;
    rw_task_numbers(task, &sent->pid, &sent->tid);
    sent->has_user_stack = rw_has_user_stack(task, user);
    if (sent->has_user_stack) {
        sleeper->lookup.mm = rw_number((uint64_t)task->mm);
        sent->ending = rw_load_registers(&sent->cursor, user);
        rw_complete_cursor(&sent->cursor, &sleeper->lookup, task);
        sent->stack_end = rw_readable_stack_end(&sleeper->lookup, rw_saved_sp(user));
    }
    bpf_seq_write(context->meta->seq, sent, sizeof(*sent));
    return 0;
}

SEC("?iter/task")
int rw_close_waits(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct rw_timeline *timeline = rw_living_timeline(task);
    // The iterator repeats a task whose output did not fit, so only skip those closed by a hook.
    if (!task || !timeline ||
        __sync_val_compare_and_swap(&timeline->closed, 0, RW_CLOSED_BY_ITERATOR) ==
            RW_CLOSED_BY_HOOK)
        return 0;

    uint64_t since = rw_last_switch(timeline, task), now = rw_now();
    OpenWait open = {.task = task->pid, .time_ns = now, .event.waker.stack = KEY_NO_WAKER};
    open.event.place.stack = KEY_SHORT_WAIT;
    if (rw_is_off_cpu(timeline, task)) {
        if (!timeline->since_ns)
            timeline->blocked = timeline->woken_ns || task->__state;
        // A wake-up from before the last switch did not end this wait.
        if (timeline->woken_ns < since) {
            timeline->woken_ns = now;
            timeline->waker.stack = 0;
        }
        if (rw_end_wait(timeline, since, now))
            open.event.place.stack = KEY_NONE;
        open.event.waker = timeline->counted.event.waker;
        open.weight = timeline->counted.weight;
    } else {
        open.weight.running_ns = rw_span(since, now);
    }
    rw_describe_thread(task, &open.event.place.thread);
    bpf_seq_write(context->meta->seq, &open, sizeof(open));
    if (timeline->held_until_ns) {
        open.time_ns = timeline->held.time_ns;
        open.event = timeline->held.event;
        open.weight = timeline->held.weight;
        bpf_seq_write(context->meta->seq, &open, sizeof(open));
    }
    if (timeline->pool.count) {
        open.event.place.stack = KEY_SHORT_WAIT;
        open.event.waker = (ThreadStack){.stack = KEY_NO_WAKER};
        open.weight = timeline->pool;
        bpf_seq_write(context->meta->seq, &open, sizeof(open));
    }
    return 0;
}
