// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs that run a probe's steps, and count by stack the hits that those let through.
#pragma once

#include "counts.h"
#include "heap.h"
#include "semaphores.h"
#include "stack_key.h"
#include "successors.h"

RW_SUCCESSOR_OF(rw_on_tracepoint);
RW_SUCCESSOR_OF(rw_on_trace_event);
RW_SUCCESSOR_OF(rw_on_call_entry);
RW_SUCCESSOR_OF(rw_on_call_exit);
RW_SUCCESSOR_OF(rw_on_kprobe);
RW_SUCCESSOR_OF(rw_on_fentry);
RW_SUCCESSOR_OF(rw_on_fexit);

#define RW_SITE(group, place) ((uint64_t)(group) << SITE_GROUP_SHIFT | (place))
// A program is run again for at most this many absent pages.
#define RW_MOST_RETRIES 3

enum { RW_REJECTED, RW_ACCEPTED, RW_NEEDS_PAGE };

RW_FUNCTION uint32_t rw_latency_bucket(uint64_t ns) {
    uint64_t decade = 1000;
    for (uint32_t bucket = 0; bucket < LATENCY_BOUNDS; bucket += 3, decade *= 10) {
        if (ns < 5 * decade)
            return bucket + (ns >= decade) + (ns >= 2 * decade);
    }
    return LATENCY_BOUNDS;
}

RW_INLINE bool rw_conclude_heap(struct rw_machine *machine, int last, struct rw_hit *hit) {
    if (last == OPERATION_HEAP_ENTER)
        return rw_enter_allocator(machine);
    if (last == OPERATION_STOP || (last == OPERATION_HEAP_LEAVE && !rw_leave_allocator(machine)))
        return false;
    hit->entry = machine->slots[SLOT_ENTRY];
    return rw_note_block(machine->slots, hit);
}

RW_FUNCTION int rw_end_call(const struct rw_machine *machine) {
    if (machine && rw_drop_call(machine))
        RW_TALLY(calls_ended);
    return 0;
}

// Runs a site's program. `context` is the address that its fetches start from.
RW_FUNCTION int rw_judge(struct rw_hit *hit, uint64_t key, uint64_t context, int may_retry) {
    const ProbeSite *site = bpf_map_lookup_elem(&rw_probe_sites, &key);
    if (!site || !hit)
        return RW_REJECTED;
    struct rw_machine machine = {.context = context, .probe = site->probe, .may_retry = may_retry};
    int last = OPERATION_COPY;
#pragma nounroll
    for (uint32_t index = 0; index < MOST_STEPS && last == OPERATION_COPY; index++)
        last = rw_run_step(&machine, site->first_step + index);
    if (machine.absent) {
        hit->entry = machine.absent;
        return RW_NEEDS_PAGE;
    }
    if (rw_config.watches_heap)
        return rw_conclude_heap(&machine, last, hit);
    if (machine.key.owner)
        rw_end_call(&machine);
    if (last != OPERATION_COUNT)
        return RW_REJECTED;
    const uint64_t *slots = machine.slots;
    *hit = (struct rw_hit){slots[SLOT_WEIGHT], slots[SLOT_LABEL], slots[SLOT_ENTRY], machine.probe,
                           slots[SLOT_FREE] ? 1 + rw_latency_bucket(slots[SLOT_TIME]) : 0};
    return RW_ACCEPTED;
}

RW_FUNCTION int rw_count_hit(uint64_t stack, const struct rw_hit *hit) {
    if (!hit)
        return 0;
    if (rw_config.watches_heap)
        return rw_send_heap(hit->kind, hit->label, hit->weight, stack);
    WeightRecord counted = {
        .event = {.place.stack = stack, .tag = {hit->label, hit->probe, hit->kind}},
        .weight = {.count = 1, .total = hit->weight},
    };
    rw_describe_thread(bpf_get_current_task_btf(), &counted.event.place.thread);
    counted.time_ns = rw_config.keeps_times ? bpf_ktime_get_ns() : 0;
    return rw_count(&counted);
}

// While a uprobe's program runs, `utask->vaddr` leads to that probe (see uprobe_dispatcher()).
RW_FUNCTION uint64_t rw_uprobe_site(uint64_t cookie) {
    if ((cookie & SITE_ANY_OFFSET) != SITE_ANY_OFFSET)
        return cookie;
    uint64_t probe = RW_READ(uprobe_dispatch_data, bpf_get_current_task_btf()->utask->vaddr, tu);
    return cookie - SITE_ANY_OFFSET + RW_READ(trace_uprobe, probe, offset);
}

// At a function's return, the stack pointer and the saved registers are as they were at its entry.
// So a walk can start from there, even if a tail call has led elsewhere.
RW_FUNCTION int rw_begin_at(int slot, uint64_t entry) {
    rootward__begin(slot, true);
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (scratch && entry)
        scratch->walk.cursor.registers[REGISTER_PC] = entry;
    return 0;
}

SEC("?uprobe.s")
int rw_on_uprobe(void *context) {
    rootward_use_task_stack();
    if (rw_config.watches_heap)
        RW_TALLY(heap_traps);
    if (!rw_may_count(rw_number((uint64_t)context)) ||
        (rw_config.watches_heap && !(rw_state.heap_epoch & 1)))
        return 0;
    uint64_t site = rw_uprobe_site(bpf_get_attach_cookie(context));
    if (!rw_takes_uprobe_hit(site))
        return 0;
    struct rw_hit hit = {};
    int verdict = RW_NEEDS_PAGE;
#pragma nounroll
    for (int tried = 0; tried <= RW_MOST_RETRIES && verdict == RW_NEEDS_PAGE; tried++) {
        // A string may go on into the next page.
        if (tried) {
            bpf_copy_from_user(&hit.label, 1, (void *)hit.entry);
            bpf_copy_from_user(&hit.label, 1, (void *)hit.entry + LONGEST_STRING);
        }
        verdict = rw_judge(&hit, site, rw_number((uint64_t)context),
                           rw_config.pages_in && tried < RW_MOST_RETRIES);
    }
    if (verdict != RW_ACCEPTED)
        return 0;
    int slot = rootward__claim();
    rw_begin_at(slot, hit.entry);
    rootward__walk(slot);
    uint64_t key = rootward__key(slot, 0);
    if (rootward_key_is_provisional(key))
        rootward__page_in();
    rw_count_hit(key, &hit);
    return 0;
}

// A kretprobe's stack begins at the caller, so the function's own entry is put before it.
RW_INLINE int rw_take_kernel_frames(void *context, int slot, uint64_t entry) {
    struct rootward__frames *frames = bpf_map_lookup_elem(&rootward__kernel_frames, &slot);
    if (!entry || !frames)
        return rootward__take_kernel_frames(context, slot);
    frames->addresses[0] = entry;
    return sizeof(entry) +
           bpf_get_stack(context, &frames->addresses[1], sizeof(*frames) - sizeof(entry), 0);
}

RW_INLINE int rw_take_kernel_hit(void *context, uint64_t site, const void *arguments) {
    struct rw_hit hit = {};
    if (rw_may_count(rw_number((uint64_t)arguments)) &&
        rw_judge(&hit, site, rw_number((uint64_t)arguments), false) == RW_ACCEPTED) {
        int slot = rootward__claim();
        int bytes = rw_take_kernel_frames(context, slot, hit.entry);
        rw_count_hit(rootward__finish(slot, bytes, false), &hit);
    }
    return 0;
}

// These two attach to the tracepoints for all system calls.
RW_INLINE int rw_take_syscall(void *context, uint64_t group) {
    const struct pt_regs *user = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    uint64_t number = rw_syscall_number(user);
    RW_OPAQUE(number);
    if (number >= 64 * SYSCALL_WORDS || !(rw_config.syscalls[number / 64] >> number % 64 & 1))
        return 0;
    return rw_take_kernel_hit(context, RW_SITE(group, number), user);
}

SEC("?raw_tp")
int rw_on_call_entry(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_call_entry, context);
    return rw_take_syscall(context, GROUP_SYSCALL);
}

SEC("?raw_tp")
int rw_on_call_exit(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_call_exit, context);
    return rw_take_syscall(context, GROUP_SYSCALL_EXIT);
}

SEC("?raw_tp")
int rw_on_tracepoint(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_tracepoint, context);
    return rw_take_kernel_hit(context, RW_SITE(GROUP_TRACEPOINT, 0), context);
}

// Returning 0 would hide the event from every other user of perf: see perf_trace_run_bpf_submit().
SEC("?tracepoint")
int rw_on_trace_event(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_trace_event, context);
    rw_take_kernel_hit(context, bpf_get_attach_cookie(context), context);
    return 1;
}

SEC("?kprobe")
int rw_on_kprobe(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_kprobe, context);
    return rw_take_kernel_hit(context, bpf_get_attach_cookie(context), context);
}

SEC("?fentry")
int rw_on_fentry(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_fentry, context);
    return rw_take_kernel_hit(context, RW_SITE(GROUP_FENTRY, 0), context);
}

SEC("?fexit")
int rw_on_fexit(void *context) {
    RW_YIELD_TO_SUCCESSOR(rw_on_fexit, context);
    return rw_take_kernel_hit(context, RW_SITE(GROUP_FEXIT, 0), context);
}
