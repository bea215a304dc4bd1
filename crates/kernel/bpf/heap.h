// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reports allocations and frees. User space keeps the list of live blocks.
#pragma once

#include "probe_steps.h"

#define RW_ALLOCATORS_FRAME_WORDS 64

// What a program has found out, and the walk must not disturb.
struct rw_hit {
    // A hit's weight and label, or a block's size and address.
    uint64_t weight, label;
    // The stack's leaf, if that is not where the thread stands. Or the address of an absent page.
    uint64_t entry;
    uint32_t probe;
    // One more than a latency's bucket, or a block's HEAP_* kind.
    uint32_t kind;
};

// A free that is lost would make a leak up, so a loss begins a new epoch.
RW_FUNCTION int rw_send_heap(uint32_t event, uint64_t address, uint64_t size, uint64_t stack) {
    if (rw_state.ended_ns)
        return 0;
    HeapRecord *record = bpf_ringbuf_reserve(&rw_records, sizeof(*record), 0);
    if (!record) {
        __sync_fetch_and_add(&rw_state.heap_epoch, 2);
        __sync_fetch_and_add(&rw_state.lost_heap_events, 1);
        return 0;
    }
    record->kind = RECORD_HEAP;
    record->event = event;
    record->time_ns = bpf_ktime_get_ns();
    record->epoch = rw_state.heap_epoch;
    record->address = address;
    record->size = size;
    record->place.stack = stack;
    rw_describe_thread(bpf_get_current_task_btf(), &record->place.thread);
    bpf_ringbuf_submit(record,
                       rw_sixteenths_of_ring_used() ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return 0;
}

// Returns whether the event needs a stack. If not, it has been sent.
RW_INLINE bool rw_note_block(const uint64_t *slots, struct rw_hit *hit) {
    uint32_t kind = slots[SLOT_HEAP_KIND];
    hit->weight = slots[SLOT_HEAP_SIZE];
    hit->label = slots[SLOT_HEAP_ADDRESS];
    hit->kind = kind;
    if (kind == HEAP_ALLOCATED || kind == HEAP_MAPPED || kind == HEAP_REMAPPED)
        return true;
    rw_send_heap(kind, hit->label, hit->weight, KEY_NONE);
    return false;
}

// A thread has one call under way: the outermost. Its stack pointer is kept in place of a time.
RW_INLINE struct rw_call *rw_allocating_call(struct rw_machine *machine) {
    machine->key = (struct rw_call_key){bpf_get_current_pid_tgid(), rw_state.heap_epoch};
    return rw_find_call(machine);
}

// Whether the call that was entered at `entry_sp` has its return address on the stack. With a link
// register, the function saves it somewhere in its frame, and may sign it.
RW_FUNCTION int rw_has_return(uint64_t sp, uint64_t entry_sp, uint64_t address) {
    uint64_t slot = RW_SET_BY_CALL ? entry_sp - 8 : entry_sp, found = 0;
#pragma nounroll
    for (int count = 0; count < (RW_SET_BY_CALL ? RW_ALLOCATORS_FRAME_WORDS : 1); count++) {
        bpf_probe_read_user(&found, sizeof(found), (void *)slot);
        if (slot >= sp && !((found ^ address) << 16))
            return true;
        slot -= 8;
    }
    return false;
}

RW_FUNCTION int rw_enter_allocator(struct rw_machine *machine) {
    if (!machine)
        return 0;
    const struct rw_call *outer = rw_allocating_call(machine);
    uint64_t *slots = machine->slots;
    // An outer call that was left by an exception no longer has its return address on the stack.
    if (outer && slots[SLOT_CALL] < outer->slots[SLOT_TIME - SLOT_RETURN] &&
        rw_has_return(slots[SLOT_CALL], outer->slots[SLOT_TIME - SLOT_RETURN], outer->slots[0]))
        return 0;
    slots[SLOT_TIME] = slots[SLOT_CALL];
    rw_store_call(machine);
    // Another thread may get the old address before this call returns.
    if (slots[SLOT_HEAP_OLD] && slots[SLOT_HEAP_KIND] == HEAP_ALLOCATED)
        rw_send_heap(HEAP_MOVING, slots[SLOT_HEAP_OLD], 0, KEY_NONE);
    return 0;
}

// A block is sampled with a chance of its size over the interval.
RW_INLINE bool rw_is_sampled(uint64_t size) {
    uint64_t interval = rw_config.heap_interval;
    return size >= interval ||
           ((uint64_t)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32()) % interval < size;
}

// Returns whether there is a block to report.
RW_FUNCTION int rw_leave_allocator(struct rw_machine *machine) {
    const struct rw_call *call = machine ? rw_allocating_call(machine) : NULL;
    if (!call || call->slots[SLOT_TIME - SLOT_RETURN] != machine->slots[SLOT_CALL])
        return false;
    uint64_t *slots = machine->slots, *block = &slots[SLOT_HEAP_ADDRESS];
    *(struct rw_call *)&slots[SLOT_RETURN] = *call;
    rw_drop_call(machine);
    if (slots[SLOT_HEAP_OUT] &&
        ((int)*block || bpf_probe_read_user(block, sizeof(*block), (void *)slots[SLOT_HEAP_OUT])))
        return false;
    if (slots[SLOT_HEAP_KIND] != HEAP_ALLOCATED) {
        if (*block == -1)
            return false;
        if (slots[SLOT_HEAP_OLD])
            rw_send_heap(HEAP_UNMAPPED, slots[SLOT_HEAP_OLD], slots[SLOT_HEAP_OLD_SIZE], KEY_NONE);
        return true;
    }
    if (!*block && slots[SLOT_HEAP_OLD] && slots[SLOT_HEAP_SIZE])
        rw_send_heap(HEAP_KEPT, slots[SLOT_HEAP_OLD], 0, KEY_NONE);
    return *block && rw_is_sampled(slots[SLOT_HEAP_SIZE]);
}

SEC("?tp_btf/sched_process_exec")
int rw_on_heap_exec(void *context) {
    // rw_on_exec marks a command, and was attached first.
    if (rw_is_target(bpf_get_current_task_btf()))
        rw_send_heap(HEAP_EXECUTED, 0, 0, KEY_NONE);
    return 0;
}

SEC("?tp_btf/sched_process_exit")
int rw_on_heap_exit(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    if (rw_is_target(task) && !task->signal->live.counter)
        rw_send_heap(HEAP_EXITED, 0, 0, KEY_NONE);
    return 0;
}
