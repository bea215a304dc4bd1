// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The registers that a probe on a branch reads. Include it after kernel.h.
#pragma once

// How many words `pt_regs` has. A site names the registers of its operand by their indexes there.
#define REGISTER_WORDS 21

static inline uint64_t rw_hit_pc(const struct pt_regs *regs) { return regs->ip; }

static inline uint64_t rw_hit_sp(const struct pt_regs *regs) { return regs->sp; }

static inline uint64_t rw_hit_flags(const struct pt_regs *regs) { return regs->flags; }

// What a function returns.
static inline uint64_t rw_hit_value(const struct pt_regs *regs) { return regs->ax; }

// The address of the goroutine's g, in code that follows Go's internal ABI.
static inline uint64_t rw_hit_goroutine(const struct pt_regs *regs) { return regs->r14; }
