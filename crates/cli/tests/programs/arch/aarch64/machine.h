// What the test programs need to know of arm64.
#pragma once

#define LARGEST_PAGE 65536
// An instruction that raises SIGILL.
#define ILLEGAL "mrs xzr, sctlr_el1"
// A register that a function must save before it uses it.
#define PRESERVED "x19"
// One that the kernel's uprobes refuse.
#define UNPROBEABLE "ldxr x0, [x0]"
// Where `swapcontext` leaves, in a `ucontext_t`, its caller's pc and stack pointer.
#define RESUMED_PC 192
#define RESUMED_SP 432
// The pc, stack pointer and return value in a `user_regs_struct`.
#define STEPPED(registers) registers.pc, registers.sp, registers.regs[0]

// Overwrites the registers in which Haskell keeps its stack and its thread.
#define SPOIL()                                                                                    \
    __asm__ volatile("mov x19, 0; mov x20, 0; mov x21, 0; mov x22, 0; mov x28, 0"                  \
                     :                                                                             \
                     :                                                                             \
                     : "x19", "x20", "x21", "x22", "x28")

// Enters a function on the stack below `top`, as if a call had come from `returns_to`.
#define ENTER(function, top, returns_to)                                                           \
    __asm__ volatile("mov sp, %0; mov x30, %1; mov x29, 0; b " #function                           \
                     :                                                                             \
                     : "r"(top), "r"(returns_to)                                                   \
                     : "x30")

#ifndef __bpf__
// They are those of a CPU at 2 GHz.
static inline unsigned long cycles(void) {
    unsigned long ticks, rate;
    __asm__ volatile("mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(ticks), "=r"(rate));
    return ticks * (2000000000 / rate);
}
#endif
