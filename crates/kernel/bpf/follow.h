// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs that mark targets, and that look up rootward's own PID namespace and mappings.
#pragma once

#include "joins.h"
#include "vma.h"

#define RW_MOST_GENERATIONS 64

SEC("?tp_btf/sched_process_fork")
int rw_on_fork(uint64_t *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    if (child->tgid == parent->tgid)
        return 0;
    if (parent->pid == rw_state.spawner) {
        rw_state.spawner = 0;
        rw_state.spawned = child->tgid;
    }
    rw_set_mark(child->tgid, rw_is_marked(parent->tgid));
    return 0;
}

// Until its exec, the command is still a copy of rootward.
SEC("?tp_btf/sched_process_exec")
int rw_on_exec(uint64_t *arguments) {
    struct task_struct *task = (void *)arguments[0];
    if (task->tgid == rw_state.spawned) {
        rw_state.spawned = 0;
        if (rw_state.started_ns)
            rw_state.started_ns = bpf_ktime_get_ns();
        rw_set_mark(task->tgid, true);
    }
    struct linux_binprm *program = (void *)arguments[2];
    if (rw_is_marked(task->tgid) && (BPF_CORE_READ_BITFIELD(program, secureexec) ||
                                     program->interp_flags & BINPRM_FLAGS_ENFORCE_NONDUMP))
        __sync_fetch_and_add(&rw_state.privileged_execs, 1);
    return 0;
}

RW_INLINE bool rw_descends_from(struct task_struct *task, uint32_t wanted) {
    uint32_t asking = bpf_get_current_pid_tgid() >> 32;
    for (int generation = 0; generation < RW_MOST_GENERATIONS && task->tgid; generation++) {
        if (rw_number_in_our_namespace(rw_number((uint64_t)task->group_leader->thread_pid)) ==
            wanted)
            return true;
        // rootward may be a child of its target, and is then left out.
        if (task->tgid == asking)
            break;
        task = task->real_parent;
    }
    return false;
}

// Marks the requested process, if any, and its descendants. Lists every target thread.
SEC("?iter/task")
int rw_list_targets(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    if (rw_state.requested && rw_descends_from(task, rw_state.requested))
        rw_set_mark(task->tgid, true);
    if (rw_is_target(task) && !(task->flags & PF_KTHREAD)) {
        Thread thread;
        rw_mark_inside(task, true);
        rw_describe_thread(task, &thread);
        bpf_seq_write(context->meta->seq, &thread, sizeof(thread));
    }
    return 0;
}

// User space runs the rest directly, so their current task is the calling thread.

SEC("?raw_tp")
int rw_mark_next_child(void *context) {
    rw_state.spawner = (uint32_t)bpf_get_current_pid_tgid();
    return 0;
}

// One entry is enough: user space makes one lookup at a time.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, Located);
} rw_located SEC(".maps");

SEC("raw_tp")
int rw_locate(uint64_t *arguments) {
    struct task_struct *task = bpf_get_current_task_btf();
    uint64_t pid = rw_number((uint64_t)task->thread_pid);
    rw_state.pid_level = RW_READ(pid, pid, level);
    rw_state.pid_namespace = RW_READ(upid, rw_upid_at(pid, rw_state.pid_level), ns);

    uint32_t zero = 0;
    Located *located = bpf_map_lookup_elem(&rw_located, &zero);
    struct rw_lookup lookup = {.mm = rw_number((uint64_t)task->mm)};
    if (!located || rw_find_vma(&lookup, arguments[0]))
        return 1;
    located->vma = lookup.vma;
    located->inode = RW_READ(inode, lookup.vma.inode, i_ino);
    located->generation = RW_READ(inode, lookup.vma.inode, i_generation);
    located->device = RW_READ(super_block, RW_READ(inode, lookup.vma.inode, i_sb), s_dev);
    return 0;
}
