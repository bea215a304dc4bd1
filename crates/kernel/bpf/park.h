// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Parks a walk that has met an absent page or run out of time, until sleepable code resumes it.
//
// A parked walk stands for the rest of a stack, and has a key of its own. Whoever swaps that key
// for 0 owns the walk: a hook in the task itself, the page-fault guard in resume.h, or user space.
#pragma once

#include "snapshot.h"
#include "targets.h"

// A task's walks lie in this many neighbouring entries.
#define RW_PARKING_WAYS 4
// User space could not finish a very deep stack, so it leaves a walk that ran out of time to its
// own thread for this long.
#define RW_OVERDUE_GRACE_NS 1000000000
// The most pages that one walk waits for.
#define RW_MOST_RESUMES 16384

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, PARKING_PLACES);
    __type(key, uint32_t);
    __type(value, Parked);
} rw_parked SEC(".maps");

RW_INLINE Parked *rw_parking_place(uint32_t task, uint32_t way) {
    uint32_t index = (task * RW_PARKING_WAYS + way) & (PARKING_PLACES - 1);
    return bpf_map_lookup_elem(&rw_parked, &index);
}

// The current task's parked walk in entry `way`, if there is one. Sets `key` to that walk's key.
RW_INLINE Parked *rw_own_parked(uint32_t way, uint64_t *key) {
    uint32_t task = bpf_get_current_pid_tgid();
    Parked *parked = rw_parking_place(task, way);
    if (!parked)
        return NULL;
    *key = *(volatile uint64_t *)&parked->key;
    return *key & KEY_RECORDED && *(volatile uint32_t *)&parked->task == task ? parked : NULL;
}

RW_INLINE bool rw_take_parked(Parked *parked, uint64_t key) {
    if (__sync_val_compare_and_swap(&parked->key, key, 0) != key)
        return false;
    __sync_fetch_and_add(&rw_state.parked_count, -1);
    return true;
}

// Gives up the current task's walks whose absent word is within `reach` of `address`.
RW_FUNCTION int rw_abandon_parked(uint64_t address, uint64_t reach) {
    for (uint32_t way = 0; way < RW_PARKING_WAYS; way++) {
        uint64_t key = 0;
        Parked *parked = rw_own_parked(way, &key);
        if (parked && parked->absent - address + reach <= 2 * reach)
            rw_take_parked(parked, key);
    }
    return 0;
}

// Whether it is safe to fault the address in. Reading device memory can have side effects, and a
// fault under userfaultfd waits for the target.
RW_INLINE bool rw_is_plain_memory(struct rw_lookup *lookup, uint64_t address) {
    uint64_t unfit = VM_IO | VM_PFNMAP | VM_MIXEDMAP | VM_UFFD_MISSING | VM_UFFD_MINOR;
    return !rw_state.snapshots_only && !rw_find_vma(lookup, address) &&
           (lookup->vma.flags & (unfit | VM_READ)) == VM_READ;
}

// The end of the stack at `sp`, as far as user space may read it for us.
RW_INLINE uint64_t rw_readable_stack_end(struct rw_lookup *lookup, uint64_t sp) {
    if (!rw_is_plain_memory(lookup, sp))
        return sp;
    uint64_t mapping_end = lookup->vma.end, end = rw_stack_end(lookup, sp);
    return end < mapping_end ? end : mapping_end;
}

// The syscall-exit hooks slow every process, so user space attaches them only on demand.
RW_INLINE bool rw_can_resume(void) {
    if (rw_config.deferral != DEFERRAL_SYSCALL_EXIT)
        return rw_config.deferral == DEFERRAL_TASK_WORK;
    if (!__sync_lock_test_and_set(&rw_state.exit_hook_wanted, 1) && !rw_state.exit_hook_attached)
        rw_wake_user_space();
    return rw_state.exit_hook_attached;
}

// Whether a parked walk resumes before the task runs user code again. A runtime's stack needs that,
// since it can change without the page fault that the guard watches for.
RW_INLINE bool rw_resumes_before_user_mode(const struct rw_scratch *scratch) {
    const struct pt_regs *user = (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
    return scratch->may_sleep || rw_config.deferral == DEFERRAL_TASK_WORK ||
           rw_entered_by_syscall(user);
}

RW_INLINE bool rw_same_runtime_state(const RuntimeCursor *one, const RuntimeCursor *other) {
    uint64_t difference = one->steps ^ other->steps;
    for (int word = 0; word < RUNTIME_STATE_WORDS; word++)
        difference |= one->state[word] ^ other->state[word];
    return one->met == other->met && (!one->number || !one->met || !difference);
}

// Finds a walk already parked at the same point and absent page. The rest of the stack is the same,
// so its key is shared. Returns 0 if there is none.
RW_FUNCTION uint64_t rw_parked_alike(struct rw_scratch *scratch) {
    if (!scratch)
        return 0;
    const uint64_t *registers = scratch->walk.cursor.registers;
    for (uint32_t way = 0; way < RW_PARKING_WAYS; way++) {
        uint64_t key = 0;
        Parked *parked = rw_own_parked(way, &key);
        if (parked && parked->absent == scratch->walk.absent &&
            parked->cursor.registers[REGISTER_SP] == registers[REGISTER_SP] &&
            parked->cursor.registers[REGISTER_PC] == registers[REGISTER_PC] &&
            rw_same_runtime_state(&parked->cursor.runtime, &scratch->walk.cursor.runtime))
            return key;
    }
    return 0;
}

RW_FUNCTION uint64_t rw_park_anew(struct rw_scratch *scratch, uint64_t stack_end) {
    struct task_struct *task = bpf_get_current_task_btf();
    Parked *parked = NULL;
    if (!scratch)
        return 0;
    for (uint32_t way = 0; way < RW_PARKING_WAYS && !parked; way++) {
        parked = rw_parking_place(task->pid, way);
        if (parked && __sync_val_compare_and_swap(&parked->key, 0, KEY_PROVISIONAL))
            parked = NULL;
    }
    if (!parked)
        return 0;
    parked->task = task->pid;
    parked->will_resume = scratch->may_sleep;
    rw_task_numbers(task, &parked->pid, &parked->tid);
    parked->time_ns = bpf_ktime_get_ns() + (scratch->is_overdue ? RW_OVERDUE_GRACE_NS : 0);
    parked->absent = scratch->walk.absent;
    parked->is_guarded = !rw_resumes_before_user_mode(scratch);
    parked->stack_end = stack_end;
    parked->trampoline = scratch->walk.trampoline;
    parked->cursor = scratch->walk.cursor;
    uint64_t key = rw_provisional_key(scratch);
    __sync_fetch_and_add(&rw_state.parked_count, 1);
    __sync_lock_test_and_set(&parked->key, key);
    return key;
}

// Returns the key that the rest of the stack will have, or 0 if the stack is truncated here.
RW_FUNCTION uint64_t rw_park(struct rw_scratch *scratch) {
    if (!scratch || !rw_config.pages_in || scratch->walk.cursor.resume_count >= RW_MOST_RESUMES)
        return 0;
    uint64_t absent = scratch->walk.absent, sp = scratch->walk.cursor.registers[REGISTER_SP];
    if (absent == scratch->paged_in || !rw_is_plain_memory(&scratch->lookup, absent) ||
        !(scratch->may_sleep || rw_can_resume()))
        return 0;
    if (!rw_resumes_before_user_mode(scratch)) {
        if (!RW_SEES_FAULTS || scratch->walk.cursor.flags & CURSOR_IN_RUNTIME)
            return 0;
        // Mark every runtime's state as lost, so that the resumed walk enters none of them.
        RuntimeCursor *runtime = &scratch->walk.cursor.runtime;
        runtime->met = ~0u;
        runtime->number = 0;
        for (int index = 0; index < OTHER_RUNTIMES; index++)
            runtime->others[index].number = 0;
    }
    uint64_t key = rw_parked_alike(scratch);
    if (key)
        return key;
    // Read saved registers now: the frames that hold them may be gone when the walk resumes.
    rw_load_saved_registers(&scratch->walk);
    scratch->walk.absent = absent;
    rw_complete_cursor(&scratch->walk.cursor, &scratch->lookup, bpf_get_current_task_btf());
    return rw_park_anew(scratch, rw_readable_stack_end(&scratch->lookup, sp));
}

// Takes the walk that waits for `address` into the scratch. Fails if its stack is known to be gone.
RW_INLINE bool rw_unpark(struct rw_scratch *scratch, uint64_t address, uint64_t sp_now) {
    for (uint32_t way = 0; way < RW_PARKING_WAYS; way++) {
        uint64_t key = 0;
        Parked *parked = rw_own_parked(way, &key);
        if (!parked || parked->absent != address)
            continue;
        scratch->walk.cursor = parked->cursor;
        scratch->walk.cursor.frame_count = 0;
        scratch->walk.cursor.resume_count++;
        scratch->walk.trampoline = parked->trampoline;
        scratch->resumed_key = key;
        scratch->paged_in = address;
        bool returned = sp_now > parked->cursor.registers[REGISTER_SP] && sp_now > address &&
                        sp_now < parked->stack_end;
        bool same_program = scratch->lookup.mm &&
                            parked->cursor.address_space == rw_address_space(scratch->lookup.mm);
        return rw_take_parked(parked, key) && same_program && !returned;
    }
    return false;
}
