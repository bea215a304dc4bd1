// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs that count samples by stack.
#pragma once

#include "counts.h"
#include "stack_key.h"
#include "successors.h"

RW_SUCCESSOR_OF(rw_on_sample);
RW_SUCCESSOR_OF(rw_on_event);

// Not inlined, so that the record takes no BPF stack during the walk. A time of 0 means now.
RW_FUNCTION int rw_count_here(uint64_t stack, uint64_t count, uint64_t total, uint64_t time_ns) {
    WeightRecord counted = {.event.place.stack = stack, .weight = {.count = count, .total = total}};
    rw_describe_thread(bpf_get_current_task_btf(), &counted.event.place.thread);
    counted.time_ns = rw_config.keeps_times ? time_ns ?: bpf_ktime_get_ns() : 0;
    return rw_count(&counted);
}

RW_INLINE int rw_count_sample(uint64_t stack, uint64_t ticks, uint64_t period, uint64_t time_ns) {
    struct rw_pace *pace = rw_own_pace();
    if (pace && rw_config.tick_allowance_ns)
        pace->debt_ns += rw_take_bill(pace);
    return rw_count_here(stack, ticks, ticks * period, time_ns);
}

// How many ticks this sample stands for, or 0 if it is skipped to limit overhead.
RW_FUNCTION uint32_t rw_weigh_tick(void) {
    struct rw_pace *pace = rw_own_pace();
    Tally *tally = rw_own_tally();
    uint32_t ticks = pace ? rw_ticks_stood_for(pace) : 1;
    if (tally && !ticks)
        tally->passed_over++;
    return ticks;
}

// A late timer skips the ticks that it missed, and the kernel drops those that come while a BPF
// program runs (see bpf_overflow_handler()). Both show as a gap between two ticks of a thread that
// has not left its CPU in between. Returns the time.
RW_INLINE uint64_t rw_note_missed_ticks(uint64_t period) {
    struct task_struct *task = bpf_get_current_task_btf();
    Tally *tally = rw_own_tally();
    uint64_t now = bpf_ktime_get_ns();
    uint64_t turn = (uint64_t)task->pid << 32 | (uint32_t)(task->nvcsw + task->nivcsw);
    if (!tally)
        return now;
    if (tally->last_turn == turn)
        tally->missed_ns += now - tally->last_tick_ns - period;
    tally->last_turn = turn;
    tally->last_tick_ns = now;
    return now;
}

// Attached per CPU and filtered here, since per-task events miss much of a short process's time.
SEC("?perf_event")
int rw_on_sample(struct bpf_perf_event_data *sample) {
    RW_YIELD_TO_SUCCESSOR(rw_on_sample, sample);
    if (!rw_in_target())
        return 0;
    uint64_t now = rw_note_missed_ticks(sample->sample_period);
    uint32_t ticks = rw_weigh_tick();
    if (!ticks)
        return 0;
    int slot = rw_claim_at(now), kernel_bytes = 0;
    if (!rw_interrupted_user_mode(&sample->regs))
        kernel_bytes = rootward__take_kernel_frames(sample, slot);
    return rw_count_sample(rootward__finish(slot, kernel_bytes, false), ticks,
                           sample->sample_period, now);
}

// The same, for events other than a plain clock. The kernel drops samples silently while another
// BPF program runs, so user space compares the sum of the periods seen here with the event's count.
SEC("?perf_event")
int rw_on_event(struct bpf_perf_event_data *sample) {
    RW_YIELD_TO_SUCCESSOR(rw_on_event, sample);
    Tally *tally = rw_own_tally();
    if (!tally)
        return 0;
    uint64_t period = sample->sample_period;
    tally->periods += period;
    if (tally->longest_period < period)
        tally->longest_period = period;
    uint32_t ticks = rw_in_target() ? rw_weigh_tick() : 0;
    if (!ticks)
        return 0;
    uint64_t key = rootward_stack_key(sample);
    if (key == KEY_EXCLUDED)
        return 0;
    tally->exact += rw_is_exact(&sample->regs) ? ticks : 0;
    return rw_count_sample(key, ticks, period, 0);
}
