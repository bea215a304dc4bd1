// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The kernel's types that differ between architectures.
#pragma once

// These do not change, and the verifier wants plain offsets into a program's context.
struct pt_regs {
    unsigned long regs[31], sp, pc, pstate, orig_x0;
    int syscallno;
};

// What a perf event's context starts with.
typedef struct user_pt_regs {
    unsigned long regs[31], sp, pc, pstate;
} bpf_user_pt_regs_t;

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
    struct {
        int64_t counter;
    } id;
    void *vdso;
} mm_context_t;

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};

#pragma clang attribute pop
