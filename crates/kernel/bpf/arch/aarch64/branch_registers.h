// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The registers that a probe on a branch reads. Include it after kernel.h.
#pragma once

// How many words of `pt_regs` a site may name, by their indexes there.
#define REGISTER_WORDS 31

static inline uint64_t rw_hit_pc(const struct pt_regs *regs) { return regs->pc; }

static inline uint64_t rw_hit_sp(const struct pt_regs *regs) { return regs->sp; }

static inline uint64_t rw_hit_flags(const struct pt_regs *regs) { return regs->pstate; }

// What a function returns.
static inline uint64_t rw_hit_value(const struct pt_regs *regs) { return regs->regs[0]; }

// The address of the goroutine's g.
static inline uint64_t rw_hit_goroutine(const struct pt_regs *regs) { return regs->regs[28]; }
