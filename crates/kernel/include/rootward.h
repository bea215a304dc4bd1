// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Whole stacks as keys, for any tracing BPF program. Include it after vmlinux.h (or linux/bpf.h)
// and bpf_helpers.h. The rootward library links in the rest, and later turns keys into stacks.
#pragma once

#include "rootward/arch.h"

// Whether the current task belongs to the target that user space named.
extern int rootward_is_target(void);

// A key for the current task's kernel and user stack. It never sleeps and never fails: if there is
// no room for the stack, it returns a key that marks the loss. In a perf_event program, declare the
// context as `struct bpf_perf_event_data *`: the key then also covers a precise event's instruction
// and any branch records.
struct bpf_perf_event_data;
#define rootward_stack_key(context)                                                                \
    _Generic((context),                                                                            \
        struct bpf_perf_event_data *: rootward__key_in_sample,                                     \
        const struct bpf_perf_event_data *: rootward__key_in_sample,                               \
        default: rootward__key_in_hook)((void *)(context))

// The same for the user stack alone, which costs less.
static __always_inline __u64 rootward_user_stack_key(void);

// The same for a sleepable program, which can bring in absent stack pages on every kernel.
static __always_inline __u64 rootward_user_stack_key_sleepable(void);

// Keeps the program's variables on the task's kernel stack. From Linux 6.13 a program may get a
// per-CPU stack instead, which tasks that preempt each other in a uprobe can corrupt. A tail call
// prevents that, even if it is never reached (see check_max_stack_depth()). The functions above
// already call this, so only a uprobe program that takes no key needs to. Call it from a function
// that returns int.
static __always_inline void rootward_use_task_stack(void) {
    asm volatile("r0 = 0; if r0 == 0 goto +1; call 12" ::: "r0");
}

// Whether the walk is finished later. Equal stacks may then have different keys.
static __always_inline int rootward_key_is_provisional(__u64 key) { return key & 1; }

// The CPU's last taken branches, for the library's BranchRecorder to decode.
struct rootward_branches {
    __s64 size;
    __u64 entries[64][3];
};

// Copies the branch records, which are on while a BranchRecorder exists. Call it first, with a
// global variable: every branch before it pushes out an older record. Returns a negative error
// number if the CPU has no such records. It is for fexit and uprobe programs; perf events have
// bpf_read_branch_records.
static __always_inline long rootward_branch_snapshot(struct rootward_branches *into) {
    return into->size = bpf_get_branch_snapshot(into->entries, sizeof(into->entries), 0);
}

// The rest serves the functions above, and is not for direct use. A walk is several calls from the
// program itself, because a linked function cannot take a context, and calls nest only 8 deep.

struct rootward__frames {
    __u64 addresses[127];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct rootward__frames);
} rootward__kernel_frames __weak SEC(".maps");

struct rootward__sample {
    __u64 record[12];
    __u64 branches[64][3];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct rootward__sample);
} rootward__samples __weak SEC(".maps");

extern int rootward__note_sample(int slot, int kernel_bytes, __u64 ip, __u64 flags, __u64 sp);
extern __u64 rootward__sample_key(int slot, int kernel_bytes, int branch_bytes);
extern int rootward__claim(void);
extern int rootward__begin(int slot, int may_sleep);
extern int rootward__allow_steps(int slot);
extern __hidden long rootward__step(__u32 index, int *slot);
extern __u64 rootward__key(int slot, int kernel_bytes);
extern __hidden int rootward__arrange_finish(void);
extern __hidden long rootward__page_in_or_step(__u32 index, int *slot);

static __always_inline void rootward__walk(int slot) {
    bpf_loop(rootward__allow_steps(slot), rootward__step, &slot, 0);
}

static __always_inline int rootward__take_kernel_frames(void *context, int slot) {
    struct rootward__frames *frames = bpf_map_lookup_elem(&rootward__kernel_frames, &slot);
    return frames ? bpf_get_stack(context, frames, sizeof(*frames), 0) : 0;
}

static __always_inline __u64 rootward__finish(int slot, int kernel_bytes, int may_sleep) {
    rootward__begin(slot, may_sleep);
    rootward__walk(slot);
    __u64 key = rootward__key(slot, kernel_bytes);
    if (!may_sleep && rootward_key_is_provisional(key))
        rootward__arrange_finish();
    return key;
}

// Finishes the current task's deferred walks by faulting in the pages that they need. It sleeps.
static __always_inline void rootward__page_in(void) {
    int slot = -1;
    bpf_loop(1 << 23, rootward__page_in_or_step, &slot, 0);
    // The loop may have run out in the midst of a walk.
    rootward__key(slot, 0);
}

static __always_inline __u64 rootward__key_in_hook(void *context) {
    int slot = rootward__claim();
    return rootward__finish(slot, rootward__take_kernel_frames(context, slot), 0);
}

static __always_inline __u64 rootward__finish_sample(void *context, int slot, int branch_bytes,
                                                     __u64 ip, __u64 flags, __u64 sp) {
    int kernel_bytes = rootward__take_kernel_frames(context, slot);
    rootward__begin(slot, 0);
    kernel_bytes = rootward__note_sample(slot, kernel_bytes, ip, flags, sp);
    rootward__walk(slot);
    __u64 key = rootward__sample_key(slot, kernel_bytes, branch_bytes);
    if (rootward_key_is_provisional(key))
        rootward__arrange_finish();
    return key;
}

// The context starts with the kernel's pt_regs. It is read by index, since headers disagree on the
// names of its fields.
static __always_inline __u64 rootward__key_in_sample(void *context) {
    const volatile __u64 *registers = context;
    __u64 ip = registers[ROOTWARD__SAMPLED_PC], flags = registers[ROOTWARD__SAMPLED_FLAGS];
    __u64 sp = registers[ROOTWARD__SAMPLED_SP];
    int slot = rootward__claim(), bytes = 0;
    struct rootward__sample *sample = bpf_map_lookup_elem(&rootward__samples, &slot);
    if (sample)
        bytes = bpf_read_branch_records(context, sample->branches, sizeof(sample->branches), 0);
    return rootward__finish_sample(context, slot, bytes, ip, flags, sp);
}

static __always_inline __u64 rootward_user_stack_key(void) {
    return rootward__finish(rootward__claim(), 0, 0);
}

static __always_inline __u64 rootward_user_stack_key_sleepable(void) {
    __u64 key = rootward__finish(rootward__claim(), 0, 1);
    if (rootward_key_is_provisional(key))
        rootward__page_in();
    return key;
}
