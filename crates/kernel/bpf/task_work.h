// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Runs a callback that may sleep, just before the current task returns to user mode.
#pragma once

#include "kernel.h"

#define RW_TASK_WORKS 1024

typedef int (*bpf_task_work_callback_t)(struct bpf_map *map, void *key, void *value);

// Linux 6.18 and 6.19 use the `_impl` name. The `_signal` variant would interrupt system calls.
extern int bpf_task_work_schedule_resume(struct task_struct *, struct bpf_task_work *, void *,
                                         bpf_task_work_callback_t)
__ksym __weak;
extern int bpf_task_work_schedule_resume_impl(struct task_struct *, struct bpf_task_work *, void *,
                                              bpf_task_work_callback_t, void *) __ksym __weak;

struct rw_task_work {
    struct bpf_task_work work;
};

// An array, because deleting an entry while its work is being scheduled can crash the kernel.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RW_TASK_WORKS);
    __type(key, uint32_t);
    __type(value, struct rw_task_work);
} rw_task_works SEC(".maps");

// Fails if the entry is in use. A program that calls this loads only if one of the kfuncs exists.
static __always_inline bool rw_schedule_work(uint32_t index, bpf_task_work_callback_t callback) {
    struct rw_task_work *entry = bpf_map_lookup_elem(&rw_task_works, &index);
    struct task_struct *task = bpf_get_current_task_btf();
    if (!entry)
        return false;
    if (bpf_ksym_exists(bpf_task_work_schedule_resume))
        return !bpf_task_work_schedule_resume(task, &entry->work, &rw_task_works, callback);
    return !bpf_task_work_schedule_resume_impl(task, &entry->work, &rw_task_works, callback, NULL);
}
