// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Starts a walk of the current task, and runs it within a budget of time.
#pragma once

#include "capture.h"

// A walk that may not sleep stops after this long, so that its hook ends within 1 ms. A purely
// native walk stops sooner, to leave time for a snapshot.
#define RW_LONGEST_WALK_NS 900000
#define RW_LONGEST_NATIVE_WALK_NS 750000
// These steps are exempt from that limit. Only an emulated or stalled CPU would exceed it so soon.
#define RW_STEPS_ALWAYS_ALLOWED 1024

// How long the walk has taken, less its longest stall. A hypervisor may take the CPU away for
// milliseconds. Only one stall is forgiven, so that steps that are truly slow still end the walk.
RW_INLINE uint64_t rw_time_walked(struct rw_scratch *scratch) {
    uint64_t now = bpf_ktime_get_ns();
    uint64_t stall =
        rw_span(scratch->clocked_ns + RW_STEPS_BETWEEN_CLOCKS * RW_LONGEST_STEP_NS, now);
    scratch->clocked_ns = now;
    if (stall > scratch->longest_stall_ns)
        scratch->longest_stall_ns = stall;
    return now - scratch->began_ns - scratch->longest_stall_ns;
}

RW_FUNCTION int rw_has_time(struct rw_scratch *scratch) {
    if (!scratch)
        return false;
    scratch->next_clock = scratch->walk.steps + RW_STEPS_BETWEEN_CLOCKS;
    if (scratch->walk.is_capturing && !rw_snapshot_fits())
        return false;
    if (scratch->may_sleep)
        return true;
    if (scratch->spent_until_ns > scratch->began_ns + RW_DEEP_BURST_NS)
        return false;
    uint64_t most =
        scratch->walk.cursor.runtime.met ? RW_LONGEST_WALK_NS : RW_LONGEST_NATIVE_WALK_NS;
    scratch->is_overdue =
        rw_time_walked(scratch) > most && scratch->walk.steps >= RW_STEPS_ALWAYS_ALLOWED;
    return !scratch->is_overdue;
}

// Returns whether the walk has ended, and then stores how in the record.
RW_INLINE bool rw_take_step(struct rw_scratch *scratch) {
    bool late = ++scratch->walk.steps > scratch->next_clock && !rw_has_time(scratch);
    Ending ending = late ? ENDING_OUT_OF_TIME : rw_step_anywhere(&scratch->walk);
    if (rw_likely(!ending))
        return false;
    if (rw_config.runtimes && (scratch->walk.is_capturing || rw_user_space_can_go_on(ending)))
        ending = rw_capture_next(scratch, ending);
    if (ending)
        scratch->record.ending = ending;
    return ending;
}

// It is hidden so that libbpf makes it static, as a callback must be.
__hidden RW_FUNCTION long rootward__step(__u32 index, int *slot) {
    struct rw_scratch *scratch = rw_scratch_at(*slot);
    return !scratch || rw_take_step(scratch);
}

// Readies the slot for steps, and returns how many it may take: none if its walk has ended already.
__attribute__((always_inline)) int rootward__allow_steps(int slot) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch || !scratch->has_user_stack || scratch->record.ending)
        return 0;
    scratch->record.ending = ENDING_TOO_DEEP;
    scratch->next_clock = RW_STEPS_BETWEEN_CLOCKS;
    scratch->clocked_ns = scratch->began_ns;
    scratch->longest_stall_ns = 0;
    return STEP_LIMIT;
}

// A function under a uretprobe has returned to the trampoline, and not yet to its caller.
RW_INLINE Ending rw_leave_trampoline(Cursor *cursor, uint64_t probes, uint64_t offset) {
    uint64_t instance = RW_READ(uprobe_task, probes, return_instances);
    uint64_t sp = RW_READ(return_instance, instance, stack) + RW_EMPTY_FRAME;
    if (!instance || !rw_trampoline_has_pushed(offset, sp - cursor->registers[REGISTER_SP]))
        return ENDING_INSIDE_PROBE;
    rw_move_to(cursor, RW_READ(return_instance, instance, orig_ret_vaddr), sp, 0);
    return ENDING_STEPPED;
}

// A thread that has hit a uprobe may be running a copy of the probed instruction, or a trampoline.
RW_FUNCTION Ending rw_leave_probe(Walk *walk, uint64_t probes, uint64_t mm) {
    if (!walk)
        return ENDING_INSIDE_PROBE;
    uint64_t area = RW_READ(mm_struct, mm, uprobes_state.xol_area);
    uint64_t *pc = &walk->cursor.registers[REGISTER_PC];
    walk->trampoline = area ? RW_READ(xol_area, area, vaddr) : 0;
    if (!area || *pc - walk->trampoline >= rw_config.page_size)
        return rw_follows_breakpoint(*pc) ? ENDING_INSIDE_PROBE : ENDING_STEPPED;
    if (!RW_READ(uprobe_task, probes, active_uprobe))
        return rw_leave_trampoline(&walk->cursor, probes, *pc - walk->trampoline);
    if (*pc != RW_READ(uprobe_task, probes, xol_vaddr))
        return ENDING_INSIDE_PROBE;
    *pc = RW_READ(uprobe_task, probes, vaddr);
    return ENDING_STEPPED;
}

// Inside exec, the saved registers are the old program's and the mappings may be the new one's.
RW_INLINE bool rw_has_user_stack(struct task_struct *task, const struct pt_regs *user) {
    return task->mm && !(task->flags & PF_KTHREAD) && rw_saved_sp(user) &&
           !BPF_CORE_READ_BITFIELD(task, in_execve);
}

RW_INLINE void rw_ready_scratch(struct rw_scratch *scratch, int slot, struct task_struct *task) {
    Walk *walk = &scratch->walk;
    rw_begin(walk);
    walk->process = slot;
    walk->trampoline = 0;
    walk->code_mask = rw_config.code_mask;
    walk->cursor.frame_count = 0;
    scratch->record.ending = ENDING_STEPPED;
    walk->snapshot_key = scratch->resumed_key = scratch->paged_in = 0;
    scratch->lookup.mm = rw_number((uint64_t)task->mm);
}

// Sets the cursor to where the task left user mode.
__attribute__((always_inline)) int rootward__begin(int slot, int may_sleep) {
    struct task_struct *task = bpf_get_current_task_btf();
#ifdef RW_LIBRARY
    // Every key begins here, whatever kind of program asks for it.
    rootward_use_task_stack();
#endif
    const struct pt_regs *user = (void *)bpf_task_pt_regs(task);
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch)
        return 0;
    rw_ready_scratch(scratch, slot, task);
    scratch->may_sleep = may_sleep;
    scratch->has_user_stack = rw_has_user_stack(task, user);
    Ending ending = rw_load_registers(&scratch->walk.cursor, user);
    uint64_t probes = rw_number((uint64_t)task->utask);
    if (rw_unlikely(!ending && probes))
        ending = rw_leave_probe(&scratch->walk, probes, scratch->lookup.mm);
    scratch->record.ending = ending;
    return 0;
}

RW_INLINE void rw_begin_without_user_stack(int slot) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (scratch)
        scratch->has_user_stack = false;
}
