// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Records the waker's stack. A thread that wakes many others from one place is walked only once.
#pragma once

#include "stack_key.h"

#define RW_MOST_PATH_WORDS 512

// One buffer for each CPU is enough: the hook that uses it is never preempted or nested.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint64_t[RW_MOST_PATH_WORDS]);
} rw_path_words SEC(".maps");

// A cheap substitute for unwinding the kernel stack: a hash of every code address in this range of
// it, with its position. Returns 0 if the range is too large or unreadable.
RW_FUNCTION uint64_t rw_kernel_path(uint64_t from, uint64_t size) {
    uint32_t zero = 0;
    uint64_t *words = bpf_map_lookup_elem(&rw_path_words, &zero), hash = rw_mix(1, size);
    if (!words || size > RW_MOST_PATH_WORDS * 8 || bpf_probe_read_kernel(words, size, (void *)from))
        return 0;
    // The volatile read stops the verifier from exploring each possible size separately.
    volatile uint64_t end = rw_number(size);
#pragma nounroll
    for (uint64_t index = 0; index < RW_MOST_PATH_WORDS && 8 * index < end; index++) {
        if (rw_may_be_kernel_code(words[index]))
            hash = rw_mix(hash, words[index] ^ index << 32);
    }
    return hash;
}

// A hash of the current thread's position within its system call, during which its user stack
// cannot change. Returns 0 in an interrupt or a fault, since no hook reports when those end.
RW_INLINE uint64_t rw_waking_place(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    if (!(task->flags & PF_KTHREAD) && !rw_entered_by_syscall(user))
        return 0;
    // A hook's context lies on the stack.
    uint64_t from = rw_number((uint64_t)context);
    uint64_t place = rw_kernel_path(from, rw_number((uint64_t)user) - from);
    if (!place)
        return 0;
    place = rw_mix(rw_mix(place, task->pid), rw_state.generation);
    return rw_mix(rw_mix(rw_mix(place, rw_saved_sp(user)), rw_saved_pc(user)),
                  rw_first_argument(user));
}

// The stack key from the last time that this thread woke another, if that was at `place`. Else 0.
RW_INLINE uint64_t rw_recall_waking(uint64_t place) {
    struct rw_pace *pace = rw_thread_pace();
    uint64_t stack = place && pace ? *(volatile uint64_t *)&pace->waker_stack : 0;
    return stack && pace->waker_check == rw_mix(place, stack) ? stack : 0;
}

RW_INLINE void rw_remember_waking(uint64_t place, uint64_t stack) {
    struct rw_pace *pace = rw_thread_pace();
    if (pace && place && stack & KEY_RECORDED) {
        pace->waker_stack = stack;
        pace->waker_check = rw_mix(place, stack);
    }
}

SEC("?tp_btf/sys_exit")
int rw_forget_waking(void *context) {
    struct rw_pace *pace = rw_thread_pace();
    if (pace && pace->waker_stack)
        pace->waker_stack = 0;
    return 0;
}

// How many of the slot's kernel frames belong to an interrupt, including its entry. 0 outside one.
RW_FUNCTION int rw_interrupt_frames(int slot, int kernel_bytes) {
    struct rootward__frames *frames = bpf_map_lookup_elem(&rootward__kernel_frames, &slot);
    for (int index = 0; frames && index < KERNEL_FRAMES && index * 8 < kernel_bytes; index++) {
        uint64_t address = frames->addresses[index];
        const volatile Extent *stubs = rw_config.interrupt_stubs;
        if (address - stubs[0].start < stubs[0].size || address - stubs[1].start < stubs[1].size)
            return index + 1;
    }
    return 0;
}

// A wake-up from an interrupt has nothing to do with the interrupted thread, so that thread's stack
// and name are left out.
RW_INLINE void rw_describe_waker(void *context, ThreadStack *waker) {
    uint64_t place = rw_waking_place(context), stack = rw_recall_waking(place);
    if (!stack) {
        int slot = rootward__claim(), kernel_bytes = rootward__take_kernel_frames(context, slot);
        int interrupt_frames = rw_interrupt_frames(slot, kernel_bytes);
        if (interrupt_frames) {
            rw_begin_without_user_stack(slot);
            *waker = (ThreadStack){.stack = rootward__key(slot, interrupt_frames * 8)};
            return;
        }
        stack = rootward__finish(slot, kernel_bytes, false);
        rw_remember_waking(place, stack);
    }
    waker->stack = stack;
    rw_describe_thread(bpf_get_current_task_btf(), &waker->thread);
}
