// SPDX-License-Identifier: MIT OR GPL-2.0-only
// When tasks were moved into the target's cgroup, so that no earlier time is charged to them.
#pragma once

#include "targets.h"

// User space sets the map's size.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint64_t);
} rw_joins SEC(".maps");

RW_INLINE uint32_t rw_join_key(struct task_struct *task, bool is_whole_process) {
    return is_whole_process ? 2 * task->tgid + 1 : 2 * task->pid;
}

RW_INLINE uint64_t rw_later_join(uint32_t key, uint64_t time_ns) {
    const uint64_t *joined_ns = bpf_map_lookup_elem(&rw_joins, &key);
    return joined_ns && *joined_ns > time_ns ? *joined_ns : time_ns;
}

// This time, or when the task came in if that was later.
RW_INLINE uint64_t rw_not_before_join(struct task_struct *task, uint64_t time_ns) {
    if (rw_config.follow != FOLLOW_CGROUP || rw_likely(rw_state.joined_ns <= time_ns))
        return time_ns;
    return rw_later_join(rw_join_key(task, true), rw_later_join(rw_join_key(task, false), time_ns));
}

// With a cgroup for a target, a thread's mark says that it is known to be inside.
RW_INLINE void rw_mark_inside(struct task_struct *task, bool is_inside) {
    if (rw_config.follow == FOLLOW_CGROUP)
        rw_set_mark(task->pid, is_inside);
}

// It runs once the task has moved, in any hierarchy: see cgroup_attach_task().
SEC("?tp_btf/cgroup_attach_task")
int rw_on_join(uint64_t *arguments) {
    struct task_struct *task = (void *)arguments[2];
    bool was_inside = rw_is_marked(task->pid), is_inside = rw_is_target(task);
    rw_mark_inside(task, is_inside);
    if (was_inside || !is_inside)
        return 0;
    uint32_t key = rw_join_key(task, arguments[3]);
    uint64_t now = bpf_ktime_get_ns();
    bpf_map_update_elem(&rw_joins, &key, &now, BPF_ANY);
    rw_state.joined_ns = now;
    return 0;
}
