// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's types that differ between architectures.
#pragma once

// These do not change, and the verifier wants plain offsets into a program's context.
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    unsigned long orig_ax, ip, cs, flags, sp, ss;
};

// What a perf event's context starts with.
typedef struct pt_regs bpf_user_pt_regs_t;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    uint64_t ctx_id;
    void *vdso;
} mm_context_t;

struct thread_struct {
    unsigned long fsbase;
};

#pragma clang attribute pop
