// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The scheduler's hooks: each target thread's time off a CPU, by its stack and its waker's.
//
// Switching out only records a timestamp. The stack is walked when the thread runs again, and only
// if the wait was long enough.
#pragma once

#include "counts.h"
#include "joins.h"
#include "successors.h"
#include "wakers.h"

RW_SUCCESSOR_OF(rw_walk_on_switch);
RW_SUCCESSOR_OF(rw_on_scheduled);
RW_SUCCESSOR_OF(rw_on_switch_finished);
RW_SUCCESSOR_OF(rw_walk_on_waking);

#define RW_CLOSED_BY_HOOK 1
#define RW_CLOSED_BY_ITERATOR 2
// Short waits are summed in their thread's timeline for this long, and then counted as one.
#define RW_SHORT_WAITS_HELD_NS 20000000
// The time to walk an ordinary stack. Each wait gets this much free of charge.
#define RW_WAIT_ALLOWANCE_NS 5000

struct rw_timeline {
    // The last switch, in or out. 0 if none has been seen.
    uint64_t since_ns;
    // When the thread was woken. From another CPU, that often comes before it has switched out.
    uint64_t woken_ns;
    ThreadStack waker;
    uint32_t off_cpu, blocked;
    // The wait in `counted` has ended, but its stack has not been walked yet.
    uint32_t unwalked;
    // RW_CLOSED_BY_*, once its time up to its exit or the recording's end is counted. Else 0.
    uint32_t closed;
    WeightRecord counted, held;
    uint64_t held_until_ns;
    // Rate-limits this thread's walks: their time budget is used up until this time.
    uint64_t spent_until_ns;
    // Waits that will be counted under a later wait's stack, and the total length that triggers it.
    Weight pool;
    uint64_t pool_limit_ns;
};

// Keyed by the task's address. Entries are preallocated: an allocation under a run queue's lock may
// wake kswapd, which takes that lock again. User space sets the map's size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, struct rw_timeline);
} rw_timelines SEC(".maps");

static const struct rw_timeline rw_empty_timeline;

RW_INLINE struct rw_timeline *rw_known_timeline(struct task_struct *task) {
    uint64_t address = rw_number((uint64_t)task);
    return rw_is_target(task) ? bpf_map_lookup_elem(&rw_timelines, &address) : NULL;
}

RW_INLINE struct rw_timeline *rw_timeline_of(struct task_struct *task) {
    if (!rw_is_target(task) || !rw_state.started_ns)
        return NULL;
    uint64_t address = rw_number((uint64_t)task);
    struct rw_timeline *timeline = bpf_map_lookup_elem(&rw_timelines, &address);
    if (rw_likely(timeline))
        return timeline;
    rw_mark_inside(task, true);
    // Another CPU may be making it too.
    bpf_map_update_elem(&rw_timelines, &address, &rw_empty_timeline, BPF_NOEXIST);
    timeline = bpf_map_lookup_elem(&rw_timelines, &address);
    if (!timeline)
        rw_state.lacked_timeline = true;
    return timeline;
}

// A freed entry is reused at once, so none is freed while the closing iterators may hold it.
RW_INLINE void rw_free_timeline(struct task_struct *task) {
    uint64_t address = rw_number((uint64_t)task);
    rw_mark_inside(task, false);
    if (!rw_state.ended_ns && bpf_map_lookup_elem(&rw_timelines, &address))
        bpf_map_delete_elem(&rw_timelines, &address);
}

// The clock stands still once the recording has ended.
RW_INLINE uint64_t rw_now(void) { return rw_state.ended_ns ?: bpf_ktime_get_ns(); }

RW_INLINE uint64_t rw_last_switch(const struct rw_timeline *timeline, struct task_struct *task) {
    uint64_t born = task->start_time, started = rw_state.started_ns;
    return rw_not_before_join(task, timeline->since_ns ?: born > started ? born : started);
}

// After the end, a thread is counted once more: by a hook, or by the closing iterator.
RW_INLINE bool rw_is_closed(struct rw_timeline *timeline) {
    return rw_state.ended_ns &&
           __sync_val_compare_and_swap(&timeline->closed, 0, RW_CLOSED_BY_HOOK);
}

RW_INLINE void rw_count_timeline(struct rw_timeline *timeline, uint64_t stack) {
    timeline->counted.event.place.stack = stack;
    rw_count(&timeline->counted);
    timeline->counted.weight = (Weight){};
    timeline->unwalked = false;
}

RW_INLINE void rw_sum_weight(Weight *sum, const Weight *weight) {
    sum->count += weight->count;
    sum->total += weight->total;
    sum->runnable_ns += weight->runnable_ns;
    sum->running_ns += weight->running_ns;
    if (sum->longest_ns < weight->longest_ns)
        sum->longest_ns = weight->longest_ns;
}

RW_INLINE void rw_count_held(struct rw_timeline *timeline) {
    if (!timeline->held_until_ns)
        return;
    rw_count(&timeline->held);
    timeline->held.weight = (Weight){};
    timeline->held_until_ns = 0;
}

// A thread that was renamed has its earlier waits counted under its earlier name.
RW_INLINE void rw_hold_short_wait(struct rw_timeline *timeline, struct task_struct *task,
                                  uint64_t now) {
    Thread *thread = &timeline->held.event.place.thread;
    const uint64_t *name = (uint64_t *)task->comm;
    if (now >= timeline->held_until_ns || thread->name[0] != name[0] ||
        thread->name[1] != name[1]) {
        rw_count_held(timeline);
        timeline->held_until_ns = now + RW_SHORT_WAITS_HELD_NS;
        timeline->held.event.place.stack = KEY_SHORT_WAIT;
        timeline->held.event.waker.stack = KEY_NO_WAKER;
        rw_describe_thread(task, thread);
    }
    rw_sum_weight(&timeline->held.weight, &timeline->counted.weight);
    timeline->held.time_ns = now;
    timeline->counted.weight = (Weight){};
}

// Puts the wait that ends at `now` into the record. Returns whether it deserves a stack.
RW_INLINE bool rw_end_wait(struct rw_timeline *timeline, uint64_t since, uint64_t now) {
    uint64_t length = rw_span(since, now);
    uint64_t blocked_ns = timeline->blocked ? rw_span(since, timeline->woken_ns ?: now) : 0;
    Weight *weight = &timeline->counted.weight;
    weight->longest_ns = weight->total = blocked_ns < length ? blocked_ns : length;
    weight->runnable_ns = length - weight->total;
    timeline->counted.time_ns = now;

    bool wall = rw_config.waits & WAITS_FOR_CPU;
    weight->count = wall || timeline->blocked;
    bool deserves = weight->count && (wall ? length : weight->total) >= rw_config.min_wait_ns;
    bool has_waker = deserves && timeline->blocked && timeline->waker.stack;
    timeline->counted.event.waker =
        has_waker ? timeline->waker : (ThreadStack){.stack = KEY_NO_WAKER};
    return deserves;
}

RW_INLINE uint64_t rw_length_of(const Weight *weight) {
    return weight->total + (rw_config.waits & WAITS_FOR_CPU ? weight->runnable_ns : 0);
}

// If a thread's walks are expensive, its shorter waits are pooled, and all get the stack of the
// wait that fills the pool. The chance of being that wait is proportional to length, so the profile
// stays unbiased and totals exact. Returns the length that fills the pool, or 0 if nothing is
// pooled now.
RW_INLINE uint64_t rw_pool_limit(const struct rw_timeline *timeline, uint64_t now) {
    return timeline->pool.count || now < timeline->spent_until_ns ? timeline->pool_limit_ns : 0;
}

// Returns whether the wait has gone into the pool.
RW_INLINE bool rw_pool_wait(struct rw_timeline *timeline, uint64_t now) {
    Weight *wait = &timeline->counted.weight, *pool = &timeline->pool;
    uint64_t limit = rw_pool_limit(timeline, now), longest_ns = wait->longest_ns;
    if (rw_likely(rw_length_of(wait) >= limit && !timeline->closed))
        return false;
    rw_sum_weight(pool, wait);
    bool is_full = rw_length_of(pool) >= limit || timeline->closed;
    *wait = is_full ? *pool : (Weight){};
    if (is_full) {
        wait->longest_ns = longest_ns;
        *pool = (Weight){};
    }
    return !is_full;
}

// Charges the current thread's last walk to its own timeline, or to that of the thread it wakes.
RW_INLINE void rw_bill_wait(struct rw_timeline *timeline, uint64_t now) {
    struct rw_pace *pace = rw_own_pace();
    uint64_t bill = pace ? rw_span(RW_WAIT_ALLOWANCE_NS, rw_take_bill(pace)) : 0;
    timeline->spent_until_ns =
        now + rw_span(now, timeline->spent_until_ns) + bill * WALKS_ONE_PART_IN;
}

// The limit is random, so that it cannot synchronise with a periodic program.
RW_INLINE void rw_choose_pool_limit(struct rw_timeline *timeline, uint64_t now) {
    uint64_t tolerated = now + (uint64_t)RW_TOLERATED_DEBT_NS * WALKS_ONE_PART_IN;
    uint64_t pause = rw_span(tolerated, timeline->spent_until_ns) / RW_INSTALMENTS;
    if (!timeline->pool.count)
        timeline->pool_limit_ns = pause ? pause / 2 + bpf_get_prandom_u32() % pause : 0;
}

// Returns the time, if it read the clock.
RW_INLINE uint64_t rw_switch_out(void *context, struct task_struct *task, uint32_t state,
                                 bool walks) {
    struct rw_timeline *timeline = rw_timeline_of(task);
    if (!timeline || rw_is_closed(timeline))
        return 0;
    if (timeline->unwalked)
        rw_count_timeline(timeline, KEY_LOST_HOOK);
    uint64_t now = rw_now();
    timeline->counted.weight.running_ns = rw_span(rw_last_switch(timeline, task), now);
    timeline->since_ns = now;
    timeline->off_cpu = true;
    timeline->blocked = state != 0;

    if (state & TASK_DEAD || timeline->closed) {
        // A dead thread may no longer have IDs in our PID namespace, so keep any noted earlier.
        if (!timeline->counted.event.place.thread.tid)
            rw_describe_thread(task, &timeline->counted.event.place.thread);
        timeline->counted.event.waker = (ThreadStack){.stack = KEY_NO_WAKER};
        timeline->counted.time_ns = now;
        rw_count_held(timeline);
        rw_sum_weight(&timeline->counted.weight, &timeline->pool);
        timeline->closed = RW_CLOSED_BY_HOOK;
        rw_count_timeline(timeline, KEY_SHORT_WAIT);
    } else if (walks) {
        timeline->counted.event.place.stack = rootward_stack_key(context);
    }
    return now;
}

RW_INLINE void rw_switch_in(struct task_struct *task, struct rw_timeline *timeline, uint64_t now) {
    if (!timeline || rw_is_closed(timeline))
        return;
    now = now ?: rw_now();
    uint64_t early_stack = timeline->counted.event.place.stack;
    if (!timeline->since_ns)
        timeline->blocked = timeline->woken_ns != 0;
    bool deserves = rw_end_wait(timeline, rw_last_switch(timeline, task), now);
    rw_describe_thread(task, &timeline->counted.event.place.thread);
    if (!deserves && timeline->closed)
        rw_sum_weight(&timeline->counted.weight, &timeline->pool);
    if (!deserves)
        rw_hold_short_wait(timeline, task, now);
    else if (rw_config.waits & WAITS_WALKED_EARLY)
        rw_count_timeline(timeline, timeline->since_ns ? early_stack : KEY_LOST_HOOK);
    else
        timeline->unwalked = !rw_pool_wait(timeline, now);
    timeline->since_ns = now;
    timeline->off_cpu = false;
    timeline->woken_ns = timeline->waker.stack = 0;
    // The timeline is closed, so no later switch will count the short waits that it holds.
    if (timeline->closed)
        rw_count_held(timeline);
}

RW_INLINE int rw_switch(uint64_t *arguments, bool walks) {
    bool preempted = arguments[0];
    uint32_t state = preempted ? 0 : arguments[3];
    uint64_t now = rw_switch_out(arguments, (void *)arguments[1], state, walks);
    if (state & TASK_DEAD)
        rw_free_timeline((void *)arguments[1]);
    rw_switch_in((void *)arguments[2], rw_timeline_of((void *)arguments[2]), now);
    return 0;
}

// Each hook has two programs, with and without a walk, instead of a setting. Linux 6.18 to 7.0
// count the calls of a walk that a setting has disabled, and overestimate their depth.
SEC("?tp_btf/sched_switch")
int rw_on_switch(uint64_t *arguments) { return rw_switch(arguments, false); }

SEC("?tp_btf/sched_switch")
int rw_walk_on_switch(uint64_t *arguments) {
    RW_YIELD_TO_SUCCESSOR(rw_walk_on_switch, arguments);
    return rw_switch(arguments, true);
}

// Runs just after a thread is switched in. Only a thread can read its own user stack, and
// sched_switch still runs in the previous thread.
RW_INLINE int rw_walk_sleeper(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct rw_timeline *timeline = rw_known_timeline(task);
    // The kernel may have skipped the program at the switch.
    if (timeline && timeline->off_cpu)
        rw_switch_in(task, timeline, 0);
    if (timeline && timeline->unwalked) {
        rw_count_timeline(timeline, rootward_stack_key(context));
        rw_bill_wait(timeline, timeline->since_ns);
        rw_choose_pool_limit(timeline, timeline->since_ns);
    }
    return 0;
}

SEC("?tp_btf/sched_exit_tp")
int rw_on_scheduled(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_scheduled, context);
    return rw_walk_sleeper(context);
}

SEC("?kprobe")
int rw_on_switch_finished(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_switch_finished, context);
    return rw_walk_sleeper(context);
}

RW_INLINE int rw_wake(uint64_t *arguments, bool walks) {
    struct task_struct *task = (void *)arguments[0];
    struct rw_timeline *timeline = rw_timeline_of(task);
    if (!timeline)
        return 0;
    uint64_t now = rw_now();
    bool is_off_cpu = timeline->off_cpu || !timeline->since_ns;
    uint64_t blocked_ns = is_off_cpu ? rw_span(rw_last_switch(timeline, task), now) : 0;
    timeline->waker.stack = 0;
    timeline->woken_ns = now;
    bool will_be_pooled = rw_length_of(&timeline->pool) + blocked_ns < rw_pool_limit(timeline, now);
    if (walks && blocked_ns >= rw_config.min_wait_ns && !will_be_pooled && !rw_state.ended_ns) {
        rw_describe_waker(arguments, &timeline->waker);
        rw_bill_wait(timeline, now);
    }
    return 0;
}

SEC("?tp_btf/sched_waking")
int rw_on_waking(uint64_t *arguments) { return rw_wake(arguments, false); }

SEC("?tp_btf/sched_waking")
int rw_walk_on_waking(uint64_t *arguments) {
    RW_YIELD_TO_SUCCESSOR(rw_walk_on_waking, arguments);
    return rw_wake(arguments, true);
}
