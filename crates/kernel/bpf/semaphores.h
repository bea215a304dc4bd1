// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Asks user space to increment a USDT semaphore, where the kernel incremented the copy in another
// mapping of the same file page.
#pragma once

#include "targets.h"
#include "task_registers.h"

#define RW_SEMAPHORE_WAIT_NS 50000000

// Pending requests, by thread ID.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 256);
    __type(key, uint32_t);
    __type(value, SemaphoreRequest);
} rw_semaphores SEC(".maps");

RW_INLINE bool rw_is_raised(const SemaphoreRequest *request) {
    uint16_t value = 0;
    bpf_copy_from_user(&value, sizeof(value), (void *)request->address);
    return value >= request->count;
}

static long rw_await_answer(uint32_t round, SemaphoreRequest *request) {
    return rw_is_raised(request) || bpf_ktime_get_ns() > request->until_ns;
}

// This runs for every process with the probe, target or not, since the kernel will decrement the
// semaphore in each.
SEC("?uprobe.s")
int rw_repair_semaphore(struct pt_regs *registers) {
    uint64_t cookie = bpf_get_attach_cookie(registers);
    uint32_t pid = 0;
    SemaphoreRequest request = {
        .address = rw_saved_pc(registers) + (int32_t)(cookie >> 32),
        .until_ns = bpf_ktime_get_ns() + RW_SEMAPHORE_WAIT_NS,
        .count = (uint16_t)cookie,
    };
    rw_task_numbers(bpf_get_current_task_btf(), &pid, &request.tid);
    if (rw_is_raised(&request))
        return 0;
    if (request.tid && !bpf_map_update_elem(&rw_semaphores, &request.tid, &request, BPF_ANY)) {
        bpf_loop(1 << 23, rw_await_answer, &request, 0);
        bpf_map_delete_elem(&rw_semaphores, &request.tid);
    }
    if (!rw_is_raised(&request) && rw_is_target(bpf_get_current_task_btf()))
        __sync_fetch_and_add(&rw_state.unraised_semaphores, 1);
    return 0;
}
