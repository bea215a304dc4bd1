// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel keeps of a task, such as the registers that it saved when the task left user
// mode.
#pragma once

#include "shared.h"

// The bits of pstate for the exception level, which are 0 in user mode, and for 32-bit code.
#define EXCEPTION_LEVEL 0xf
#define MODE_32_BIT 0x10
#define NO_SYSCALL (-1)
#define SYSCALL_RT_SIGRETURN 139
// The CPU's own PMU has no precise events, and SPE runs no BPF.
#define RW_HAS_PRECISE_EVENTS false
// There is no tracepoint for page faults.
#define RW_SEES_FAULTS false
#define FAULT_ON_PRESENT_PAGE 0
// glibc's descriptor of a thread ends less than this many words above its list of robust mutexes.
#define RW_DESCRIPTOR_WORDS 256
#define RW_FIRST_TLS_BLOCK_REACH 4096

// The ASID with its generation. No other address space has had it since boot. It changes when the
// ASIDs run out, and user space then learns of the process again, as of a forked one.
RW_INLINE uint64_t rw_address_space(uint64_t mm) {
    return RW_READ(mm_struct, mm, context.id.counter);
}

RW_INLINE uint64_t rw_thread_pointer(struct task_struct *task) { return task->thread.uw.tp_value; }

// The thread pointer lies just past glibc's descriptor. It points to the address of a table whose
// first TLS block comes right after it.
RW_FUNCTION uint64_t rw_find_thread_pointer(uint64_t robust_list) {
#pragma nounroll
    for (uint64_t index = 0; index < RW_DESCRIPTOR_WORDS; index += 2) {
        uint64_t at = (robust_list & -16ull) + 8 * index, word = 0;
        bpf_probe_read_user(&word, sizeof(word), (void *)at);
        if (word && !bpf_probe_read_user(&word, sizeof(word), (void *)word + 16) &&
            word - at - 1 < RW_FIRST_TLS_BLOCK_REACH)
            return at;
    }
    return 0;
}

// A program sets the register itself, and the kernel notes that only at the next context switch.
RW_INLINE uint64_t rw_current_thread_pointer(struct task_struct *task) {
    uint64_t noted = rw_thread_pointer(task), list = 0;
    struct task_struct___futex *newer = (void *)task;
    if (bpf_core_field_exists(task->robust_list))
        list = rw_number((uint64_t)task->robust_list);
    else if (bpf_core_field_exists(newer->futex.robust_list))
        list = rw_number((uint64_t)newer->futex.robust_list);
    return noted || !list ? noted : rw_find_thread_pointer(list);
}

RW_INLINE uint64_t rw_saved_pc(const struct pt_regs *saved) { return saved->pc; }
RW_INLINE uint64_t rw_saved_sp(const struct pt_regs *saved) { return saved->sp; }
RW_INLINE uint64_t rw_first_argument(const struct pt_regs *saved) { return saved->orig_x0; }

RW_INLINE bool rw_is_exact(const bpf_user_pt_regs_t *sampled) { return false; }

// Whether the task entered the kernel by a system call, rather than by an interrupt or a fault.
RW_INLINE bool rw_entered_by_syscall(const struct pt_regs *user) {
    return user->syscallno != NO_SYSCALL;
}

RW_INLINE bool rw_interrupted_user_mode(const bpf_user_pt_regs_t *interrupt) {
    return !(interrupt->pstate & EXCEPTION_LEVEL);
}

RW_INLINE bool rw_is_kernel_address(uint64_t address) { return address >> 55 & 1; }

// Code lies in the upper half of the kernel's addresses, and a return address may be signed.
RW_INLINE bool rw_may_be_kernel_code(uint64_t word) { return word >> 55 & word >> 47 & 1; }

RW_INLINE bool rw_may_be_made_up(uint64_t ip, uint64_t flags) { return true; }

// Even a pseudo-NMI is masked until the user's registers have been saved.
RW_INLINE bool rw_is_crossing(uint64_t frame, uint64_t sp) { return false; }

// The number of the system call that a task is in. It is out of range for a 32-bit one.
RW_INLINE uint64_t rw_syscall_number(const struct pt_regs *user) {
    return user->pstate & MODE_32_BIT ? -1 : user->syscallno;
}

// A uprobe's trap leaves the pc at its instruction.
RW_INLINE bool rw_follows_breakpoint(uint64_t pc) { return false; }

// The uretprobe trampoline is one breakpoint.
RW_INLINE bool rw_trampoline_has_pushed(uint64_t offset, uint64_t bytes) {
    return !offset && !bytes;
}

// Stores may be seen out of order, unless the last is an atomic exchange.
RW_INLINE void rw_store_last(uint64_t *place, uint64_t value) {
    __sync_lock_test_and_set(place, value);
}

RW_INLINE Ending rw_load_registers(Cursor *cursor, const struct pt_regs *user) {
    uint64_t *registers = cursor->registers;
#pragma unroll
    for (int number = 0; number < REGISTER_SP; number++)
        registers[number] = *(const volatile uint64_t *)&user->regs[number];
    registers[REGISTER_SP] = user->sp;
    registers[REGISTER_PC] = user->pc;
    cursor->known = RW_ALL_REGISTERS;
    cursor->in_memory = 0;
    cursor->flags = CURSOR_AT_INSTRUCTION;
    cursor->runtime.met = cursor->resume_count = 0;

    if (user->pstate & MODE_32_BIT)
        return ENDING_NOT64_BIT;
    if (user->syscallno == SYSCALL_RT_SIGRETURN) {
        // sigreturn restores the call's number, in x8, before the stack pointer and the pc.
        if (registers[8] != SYSCALL_RT_SIGRETURN)
            return ENDING_REGISTERS_IN_FLUX;
        // That `svc` ends the signal trampoline, so move the pc back inside it.
        registers[REGISTER_PC] -= 4;
    }
    return ENDING_STEPPED;
}
