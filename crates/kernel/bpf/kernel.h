// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's types, with only the fields that we use. libbpf finds each field's offset at load.
#pragma once

// Only recent headers have this type, so it is declared below.
#define bpf_task_work bpf_task_work_of_the_headers
#include <linux/bpf.h>
#undef bpf_task_work

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "machine_types.h"

#define PF_FORKNOEXEC 0x00000040
#define PF_KTHREAD 0x00200000
#define TASK_DEAD 0x80
#define BINPRM_FLAGS_ENFORCE_NONDUMP 0x1
#define VM_READ 0x1
#define VM_EXEC 0x4
#define VM_UFFD_MISSING 0x200
#define VM_PFNMAP 0x400
#define VM_IO 0x4000
#define VM_MIXEDMAP 0x10000000
// This flag's bit differs between releases. All are tested: no stack has any of them otherwise.
#define VM_UFFD_MINOR (1ull << 37 | 1ull << 38 | 1ull << 41)

struct bpf_perf_event_data {
    bpf_user_pt_regs_t regs;
    uint64_t sample_period;
    uint64_t addr;
};

struct bpf_task_work {
    uint64_t opaque;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct timespec64 {
    int64_t tv_sec;
    long tv_nsec;
};

struct super_block {
    uint32_t s_dev;
};

struct inode {
    struct super_block *i_sb;
    unsigned long i_ino;
    int64_t i_size;
    uint32_t i_generation;
    int64_t i_ctime_sec;
    uint32_t i_ctime_nsec;
};

// Linux 6.6 to 6.10.
struct inode___private_times {
    struct timespec64 __i_ctime;
};

// Before Linux 6.6.
struct inode___public_times {
    struct timespec64 i_ctime;
};

struct rw_semaphore {
    struct {
        int64_t counter;
    } count;
};

struct address_space {
    struct rw_semaphore i_mmap_rwsem;
};

// PREEMPT_RT has another kind of lock.
#define RWBASE_WRITER_BIAS (1u << 30)

struct rwbase_rt {
    struct {
        int counter;
    } readers;
};

struct rw_semaphore___realtime {
    struct rwbase_rt rwbase;
};

struct address_space___realtime {
    struct rw_semaphore___realtime i_mmap_rwsem;
};

struct file {
    struct inode *f_inode;
    struct address_space *f_mapping;
};

struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
    struct mm_struct *vm_mm;
    struct file *vm_file;
    unsigned int vm_lock_seq;
};

struct maple_tree {
    void *ma_root;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

// Linux 6.4 to 6.13.
struct mm_struct___plain_count {
    int mm_lock_seq;
};

struct mm_struct {
    struct maple_tree mm_mt;
    struct seqcount {
        unsigned int sequence;
    } mm_lock_seq;
    unsigned long start_stack;
    mm_context_t context;
    struct uprobes_state uprobes_state;
};

struct return_instance {
    unsigned long stack, orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    struct return_instance *return_instances;
    struct uprobe *active_uprobe;
    unsigned long vaddr, xol_vaddr;
};

struct trace_uprobe {
    unsigned long offset;
};

struct uprobe_dispatch_data {
    struct trace_uprobe *tu;
};

struct linux_binprm {
    unsigned int secureexec : 1;
    unsigned int interp_flags;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct kernfs_node {
    uint64_t id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct sched_entity {
    uint64_t sum_exec_runtime;
};

struct signal_struct {
    struct {
        int counter;
    } live;
};

struct task_struct {
    unsigned int __state, flags;
    int on_cpu, exit_state;
    uint64_t start_time;
    unsigned long nvcsw, nivcsw;
    unsigned int in_execve : 1;
    int pid, tgid;
    char comm[16];
    struct mm_struct *mm;
    struct task_struct *group_leader, *real_parent;
    struct pid *thread_pid;
    struct css_set *cgroups;
    struct signal_struct *signal;
    struct uprobe_task *utask;
    struct robust_list_head *robust_list;
    struct sched_entity se;
    struct thread_struct thread;
};

struct futex_sched_data {
    struct robust_list_head *robust_list;
};

// Newer kernels keep a task's futex state together.
struct task_struct___futex {
    struct futex_sched_data futex;
};

// Defined in full: with only a forward declaration, a kfunc that takes it would count as missing.
struct bpf_map {
    uint32_t id;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

// The verifier refuses most arithmetic on a pointer, but treats a negated pointer as a plain
// number. Negating twice keeps the value.
static __always_inline uint64_t rw_number(uint64_t pointer_or_number) {
    asm volatile("%0 = -%0; %0 = -%0" : "+r"(pointer_or_number));
    return pointer_or_number;
}
