// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the method and the caller of an interpreted frame. The layout is that of frame_x86.hpp, and
// generate_fixed_frame() builds it.
#pragma once

#include "code_cache.h"

// The interpreter enters a method with it in rbx, and the caller's stack pointer in r13. For a
// while the return address is in rax. It returns with that pointer in rbx and that address in r13.
// In between, r13 points to the bytecode.
enum { JAVA_RAX = 0, JAVA_RBX = 3, JAVA_R13 = 13 };

// The interpreter restores its stack pointer after a call: by `mov rsp, [rbp - 16]`, or in newer
// JDKs by `mov rcx, [rbp - 16]; lea rsp, [rbp + 8 * rcx]`. Each is given with its length.
#define JAVA_LOADS_SP 0xf0658b48, 4
#define JAVA_COMPUTES_SP 0xcd648d48f04d8b48, 8

RW_INLINE bool java_has_code(Walk *walk, uint64_t pc, uint64_t code, int length) {
    return !((rw_guess(walk, pc, 0) ^ code) << (64 - 8 * length));
}

// How far below the frame pointer the bytecode's address is. One more word completes the frame.
RW_INLINE uint64_t java_bytecode_slot(const Walk *walk) {
    return java_layout(walk)->has_mirror_slot ? 64 : 56;
}

#include "interpreted_frame.h"

// For a thread on its way into or out of an interpreted method, which has no frame meanwhile.
RW_FUNCTION Ending rw_java_between_frames(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    JavaStep *step = java_step(walk);
    step->method = step->saved_fp = 0;
    step->sp = step->pc = rw_register_or_zero(walk, JAVA_R13);
    if (!java_is_frame_pointer(walk, step->sp))
        step->sp = rw_register_or_zero(walk, JAVA_RBX);
    if (!java_is_frame_pointer(walk, step->sp))
        return ENDING_RUNTIME_LOST;
    if (java_is_return(walk, step->pc))
        return ENDING_STEPPED;
    // If these are two different return addresses, one is old, and nothing says which.
    uint64_t top = rw_stack_word(walk, java_sp(walk)), rax = rw_register_or_zero(walk, JAVA_RAX);
    bool is_on_top = java_is_return(walk, top), is_in_rax = rax != top && java_is_return(walk, rax);
    step->pc = is_on_top ? top : rax;
    return is_on_top != is_in_rax ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
}

// Whether a complete frame at `fp` is the innermost. Any other is in a call, and so has a last
// stack pointer that is above the compiled frames in between. Just after a return, the arguments
// of a compiled callee still lie there.
RW_INLINE bool java_is_innermost(Walk *walk, uint64_t fp) {
    uint64_t last_sp = java_last_sp(walk, fp), pc = java_pc(walk);
    return !last_sp || last_sp - java_sp(walk) <= 16 || java_has_code(walk, pc, JAVA_LOADS_SP) ||
           java_has_code(walk, pc, JAVA_COMPUTES_SP) ||
           java_has_code(walk, pc - 4, JAVA_COMPUTES_SP);
}

RW_INLINE Ending java_find_interpreted(Walk *walk) {
    JavaStep *step = java_step(walk);
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    bool is_in_call = java_state(walk)->called_java ||
                      (!rw_is_leaf(walk) && !rw_java_follows_call(walk, java_pc(walk)));
    if (rw_likely(is_in_call))
        return rw_java_read_frame(walk, fp) ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    if (!java_is_frame_pointer(walk, fp))
        return rw_java_between_frames(walk);

    uint64_t r13 = rw_register_or_zero(walk, JAVA_R13);
    if (fp - java_sp(walk) <= java_bytecode_slot(walk)) {
        // The frame is being built.
        step->bytecode = 0;
        step->method = fp - java_sp(walk) < JAVA_METHOD ? rw_register_or_zero(walk, JAVA_RBX)
                                                        : rw_stack_word(walk, fp - JAVA_METHOD);
        uint64_t sp = fp == java_sp(walk) ? r13 : rw_stack_word(walk, fp - JAVA_SENDER_SP);
        if (java_take_sender(walk, fp, sp))
            return ENDING_STEPPED;
    } else if (java_is_innermost(walk, fp) && rw_java_read_frame(walk, fp)) {
        if (rw_is_leaf(walk) && r13 - step->bytecode + JAVA_CODE_REACH < 2 * JAVA_CODE_REACH)
            step->bytecode = step->bytecode ? r13 : 0;
        return ENDING_STEPPED;
    }
    return rw_java_between_frames(walk);
}
