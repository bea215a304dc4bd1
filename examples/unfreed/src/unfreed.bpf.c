// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps, for each stack that allocates, the bytes that have not been freed.

#include <linux/bpf.h>
#include <linux/ptrace.h>

#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include <rootward.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct block {
    __u64 stack, size;
};

struct address {
    __u64 process, pointer;
};

struct call {
    struct block block;
    // Tells the allocator's calls of itself from the program's.
    __u64 stack_pointer;
    // What realloc was given, or where posix_memalign puts its result.
    __u64 old_pointer, result_slot;
    // Taken out at the call: by its return, another thread may have been given that address.
    struct block old_block;
};

#define HASH(name, Key, Value)                                                                     \
    struct {                                                                                       \
        __uint(type, BPF_MAP_TYPE_HASH);                                                           \
        __uint(max_entries, 1 << 18);                                                              \
        __type(key, Key);                                                                          \
        __type(value, Value);                                                                      \
    } name SEC(".maps")

HASH(calls, __u64, struct call);
HASH(blocks, struct address, struct block);
HASH(bytes_by_stack, __u64, __u64);

// Key 0 counts the bytes that `blocks` or `bytes_by_stack` had no room for.
static __always_inline int add_bytes(__u64 stack, __u64 bytes) {
    __u64 zero = 0;
    bpf_map_update_elem(&bytes_by_stack, &stack, &zero, BPF_NOEXIST);
    __u64 *sum = bpf_map_lookup_elem(&bytes_by_stack, &stack);
    if (sum)
        __sync_fetch_and_add(sum, bytes);
    return sum != 0;
}

static __always_inline struct block forget(__u64 pointer) {
    struct address address = {bpf_get_current_pid_tgid() >> 32, pointer};
    struct block *block = bpf_map_lookup_elem(&blocks, &address);
    struct block forgotten = {};
    if (block) {
        forgotten = *block;
        add_bytes(block->stack, -block->size);
        bpf_map_delete_elem(&blocks, &address);
    }
    return forgotten;
}

static __always_inline int enter(struct pt_regs *ctx, __u64 size, __u64 old, __u64 result_slot) {
    __u64 thread = bpf_get_current_pid_tgid();
    if (!rootward_is_target() || bpf_map_lookup_elem(&calls, &thread))
        return 0;
    // With the kernel's own helper, this would be bpf_get_stackid(ctx, &stacks, BPF_F_USER_STACK).
    __u64 stack = rootward_user_stack_key_sleepable();
    struct call call = {{stack, size}, PT_REGS_SP(ctx), old, result_slot, forget(old)};
    bpf_map_update_elem(&calls, &thread, &call, BPF_ANY);
    return 0;
}

SEC("uprobe.s")
int BPF_UPROBE(on_malloc, __u64 size) { return enter(ctx, size, 0, 0); }

SEC("uprobe.s")
int BPF_UPROBE(on_calloc, __u64 count, __u64 size) { return enter(ctx, count * size, 0, 0); }

SEC("uprobe.s")
int BPF_UPROBE(on_realloc, __u64 old, __u64 size) { return enter(ctx, size, old, 0); }

SEC("uprobe.s")
int BPF_UPROBE(on_aligned_alloc, __u64 alignment, __u64 size) { return enter(ctx, size, 0, 0); }

SEC("uprobe.s")
int BPF_UPROBE(on_posix_memalign, __u64 slot, __u64 alignment, __u64 size) {
    return enter(ctx, size, 0, slot);
}

SEC("uretprobe")
int BPF_URETPROBE(on_return, __u64 pointer) {
    __u64 thread = bpf_get_current_pid_tgid();
    struct call *call = bpf_map_lookup_elem(&calls, &thread);
    if (!call || PT_REGS_SP(ctx) <= call->stack_pointer)
        return 0;
    if (call->result_slot && (int)pointer)
        pointer = 0;
    else if (call->result_slot)
        bpf_probe_read_user(&pointer, sizeof(pointer), (void *)call->result_slot);
    // A realloc that fails leaves the old block.
    if (!pointer && call->block.size && call->old_block.size) {
        pointer = call->old_pointer;
        call->block = call->old_block;
    }

    struct address address = {thread >> 32, pointer};
    if (pointer) {
        // A process that called exec left its blocks behind.
        forget(pointer);
        if (bpf_map_update_elem(&blocks, &address, &call->block, BPF_ANY) ||
            !add_bytes(call->block.stack, call->block.size))
            add_bytes(0, call->block.size);
    }
    bpf_map_delete_elem(&calls, &thread);
    return 0;
}

SEC("uprobe")
int BPF_UPROBE(on_free, __u64 pointer) {
    if (rootward_is_target())
        forget(pointer);
    return 0;
}
