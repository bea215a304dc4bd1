// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the kernel keeps of a task, such as the registers that it saved when the task left user
// mode.
#pragma once

#include "shared.h"

#define USER_CODE_SEGMENT_64 0x33
#define FAULT_ON_PRESENT_PAGE 1
#define BREAKPOINT 0xcc
#define SYSCALL_RT_SIGRETURN 15
#define FLAG_ALWAYS_SET 2
// PERF_EFLAGS_EXACT, a reserved bit that perf sets if the ip is the event's exact instruction.
#define FLAG_EXACT 8
// The stacks that the CPU switches to on entering the kernel lie in these 512 GiB.
#define CPU_ENTRY_AREA 0xfffffe0000000000
#define CPU_ENTRY_AREA_SIZE (1ull << 39)
#define RW_HAS_PRECISE_EVENTS true
// Whether there is a tracepoint for page faults.
#define RW_SEES_FAULTS true

// A number that no other address space has had since boot.
RW_INLINE uint64_t rw_address_space(uint64_t mm) { return RW_READ(mm_struct, mm, context.ctx_id); }

RW_INLINE uint64_t rw_thread_pointer(struct task_struct *task) { return task->thread.fsbase; }

RW_INLINE uint64_t rw_current_thread_pointer(struct task_struct *task) {
    return rw_thread_pointer(task);
}

RW_INLINE uint64_t rw_saved_pc(const struct pt_regs *saved) { return saved->ip; }
RW_INLINE uint64_t rw_saved_sp(const struct pt_regs *saved) { return saved->sp; }
RW_INLINE uint64_t rw_first_argument(const struct pt_regs *saved) { return saved->di; }

RW_INLINE bool rw_is_exact(const struct pt_regs *sampled) { return sampled->flags & FLAG_EXACT; }

// Whether the task entered the kernel by a system call, rather than by an interrupt or a fault.
RW_INLINE bool rw_entered_by_syscall(const struct pt_regs *user) {
    return (int64_t)user->orig_ax >= 0;
}

RW_INLINE bool rw_interrupted_user_mode(const struct pt_regs *interrupt) {
    return interrupt->cs & 3;
}

RW_INLINE bool rw_is_kernel_address(uint64_t address) { return (int64_t)address < 0; }

// The kernel's code, and its modules', lies in the last 2 GiB.
RW_INLINE bool rw_may_be_kernel_code(uint64_t word) { return word >= 0xffffffff80000000; }

// Events in the scheduler have a synthetic kernel ip and zero flags (see
// perf_arch_fetch_caller_regs()). Most kernels also drop the CPU's flags from adaptive PEBS samples
// (Ice Lake on), so FLAG_EXACT counts as a sign of a real ip too.
RW_INLINE bool rw_may_be_made_up(uint64_t ip, uint64_t flags) {
    return rw_is_kernel_address(ip) && !(flags & (FLAG_ALWAYS_SET | FLAG_EXACT));
}

// Whether an NMI with this stack pointer interrupted the kernel's entry or exit code. The user
// registers saved at `frame` may then be partly or wholly from an earlier entry.
RW_INLINE bool rw_is_crossing(uint64_t frame, uint64_t sp) {
    return !rw_is_kernel_address(sp) || sp - CPU_ENTRY_AREA < CPU_ENTRY_AREA_SIZE ||
           sp - frame - 1 < sizeof(struct pt_regs);
}

// The number of the system call that a task is in. It is out of range for a 32-bit one.
RW_INLINE uint64_t rw_syscall_number(const struct pt_regs *user) {
    return (uint16_t)user->cs == USER_CODE_SEGMENT_64 ? user->orig_ax : -1;
}

// A uprobe's trap leaves the pc one byte into its instruction, until the kernel puts it back. That
// cannot be told from having run a one-byte instruction.
RW_INLINE bool rw_follows_breakpoint(uint64_t pc) {
    uint8_t code[2] = {};
    bpf_probe_read_user(code, sizeof(code), (void *)pc - 1);
    return code[0] == BREAKPOINT && code[1] != BREAKPOINT;
}

// Whether the uretprobe trampoline can have pushed this much by this offset. It is a breakpoint, or
// three pushes and a system call.
RW_INLINE bool rw_trampoline_has_pushed(uint64_t offset, uint64_t bytes) {
    return offset <= 13 && bytes <= (offset < 2 ? 8 * offset : 24);
}

// Stores are seen in order, unless the compiler moves them.
RW_INLINE void rw_store_last(uint64_t *place, uint64_t value) {
    asm volatile("" ::: "memory");
    *(volatile uint64_t *)place = value;
}

RW_INLINE Ending rw_load_registers(Cursor *cursor, const struct pt_regs *user) {
    uint64_t *registers = cursor->registers;
    registers[0] = user->ax;
    registers[1] = user->dx;
    registers[2] = user->cx;
    registers[3] = user->bx;
    registers[4] = user->si;
    registers[5] = user->di;
    registers[6] = user->bp;
    registers[7] = user->sp;
    registers[8] = user->r8;
    registers[9] = user->r9;
    registers[10] = user->r10;
    registers[11] = user->r11;
    registers[12] = user->r12;
    registers[13] = user->r13;
    registers[14] = user->r14;
    registers[15] = user->r15;
    registers[16] = user->ip;
    cursor->known = RW_ALL_REGISTERS;
    cursor->in_memory = 0;
    cursor->flags = CURSOR_AT_INSTRUCTION;
    cursor->runtime.met = cursor->resume_count = 0;

    if ((uint16_t)user->cs != USER_CODE_SEGMENT_64)
        return ENDING_NOT64_BIT;
    if (user->orig_ax == SYSCALL_RT_SIGRETURN) {
        // `syscall` copies the pc to rcx, so they differ once sigreturn is restoring registers.
        if (registers[2] != registers[REGISTER_PC])
            return ENDING_REGISTERS_IN_FLUX;
        // That `syscall` ends the signal trampoline, so move the pc back inside it.
        registers[REGISTER_PC] -= 2;
    }
    return ENDING_STEPPED;
}
