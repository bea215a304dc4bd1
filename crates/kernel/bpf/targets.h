// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which tasks are recorded, and their IDs and names.
#pragma once

#include "shared.h"

#define RW_PID_LIMIT (1 << 22)
#define RW_MOST_CGROUP_LEVELS 32

// A bit for each PID in the initial namespace, set for targets. Every fork sets or clears the
// child's bit, so a reused PID never keeps an old mark. For a cgroup's bits, see joins.h.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RW_PID_LIMIT / 64);
    __type(key, uint32_t);
    __type(value, uint64_t);
} rw_marks SEC(".maps");

RW_INLINE uint64_t *rw_mark_word(uint32_t tgid) {
    uint32_t index = tgid / 64;
    return bpf_map_lookup_elem(&rw_marks, &index);
}

RW_INLINE bool rw_is_marked(uint32_t tgid) {
    uint64_t *word = rw_mark_word(tgid);
    return word && *word >> tgid % 64 & 1;
}

RW_INLINE void rw_set_mark(uint32_t tgid, bool marked) {
    uint64_t *word = rw_mark_word(tgid);
    if (word && marked)
        __sync_fetch_and_or(word, 1ull << tgid % 64);
    else if (word)
        __sync_fetch_and_and(word, ~(1ull << tgid % 64));
}

RW_INLINE bool rw_is_in_cgroup(struct task_struct *task) {
    struct cgroup *group = task->cgroups->dfl_cgrp;
    for (int level = 0; level < RW_MOST_CGROUP_LEVELS && group; level++) {
        if (group->kn->id == rw_config.cgroup)
            return true;
        group = group->self.parent->cgroup;
    }
    return false;
}

RW_INLINE bool rw_is_target(struct task_struct *task) {
    if (rw_config.follow == FOLLOW_MARKED)
        return rw_is_marked(task->tgid);
    // The idle tasks have PID 0.
    return task->pid && (rw_config.follow == FOLLOW_ALL || rw_is_in_cgroup(task));
}

RW_INLINE bool rw_in_target(void) { return rw_is_target(bpf_get_current_task_btf()); }

RW_INLINE uint64_t rw_upid_at(uint64_t pid, uint64_t level) {
    return pid + bpf_core_field_offset(struct pid, numbers) +
           level * bpf_core_type_size(struct upid);
}

// bpf_get_ns_current_pid_tgid() would fail for a task in a PID namespace nested inside ours.
RW_FUNCTION uint32_t rw_number_in_our_namespace(uint64_t pid) {
    uint64_t upid = rw_upid_at(pid, rw_state.pid_level);
    if (RW_READ(pid, pid, level) < rw_state.pid_level ||
        RW_READ(upid, upid, ns) != rw_state.pid_namespace)
        return 0;
    return RW_READ(upid, upid, nr);
}

RW_INLINE void rw_task_numbers(struct task_struct *task, uint32_t *pid, uint32_t *tid) {
    *pid = task->tgid;
    *tid = task->pid;
    if (rw_state.pid_level) {
        *pid = rw_number_in_our_namespace(rw_number((uint64_t)task->group_leader->thread_pid));
        *tid = rw_number_in_our_namespace(rw_number((uint64_t)task->thread_pid));
    }
}

RW_INLINE void rw_describe_thread(struct task_struct *task, Thread *thread) {
    rw_task_numbers(task, &thread->pid, &thread->tid);
    thread->name[0] = ((uint64_t *)task->comm)[0];
    thread->name[1] = ((uint64_t *)task->comm)[1];
}
