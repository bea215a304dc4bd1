// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads a complete interpreted frame. The architecture's java_bytecode_slot() must come first.
#pragma once

#include "code_cache.h"

// Below the frame pointer: the caller's stack pointer, this frame's own during a call of Java (else
// 0), and the method.
#define JAVA_SENDER_SP 8
#define JAVA_LAST_SP 16
#define JAVA_METHOD 24
// How far apart two bytecodes of a method can be.
#define JAVA_CODE_REACH 65536

// From JDK 22, the slot holds a count of words from the frame pointer.
RW_INLINE uint64_t java_last_sp(Walk *walk, uint64_t fp) {
    uint64_t word = rw_stack_word(walk, fp - JAVA_LAST_SP);
    return (int64_t)word < 0 ? fp + 8 * word : word;
}

RW_INLINE bool java_is_frame_pointer(const Walk *walk, uint64_t fp) {
    return !(fp & 7) && fp - java_sp(walk) < JAVA_FRAME_REACH;
}

// Takes the caller from the frame at `fp`. Returns whether it is plausible.
RW_INLINE bool java_take_sender(Walk *walk, uint64_t fp, uint64_t sp) {
    JavaStep *step = java_step(walk);
    // Where the stack pointer stays below a whole expression stack, a callee's frame may overlap
    // that.
    if (RW_SET_BY_CALL && fp + 16 - sp < JAVA_FRAME_REACH)
        sp = fp + 16;
    step->sp = sp;
    step->pc = rw_unsigned(walk, rw_stack_word(walk, fp + 8));
    step->saved_fp = fp;
    // A method handle's intrinsic drops an argument, so the caller's pointer may be that much low.
    return sp - fp < JAVA_FRAME_REACH && java_is_generated(walk, step->pc);
}

RW_FUNCTION int rw_java_read_frame(Walk *walk, uint64_t fp) {
    if (!walk || !java_is_frame_pointer(walk, fp))
        return false;
    JavaStep *step = java_step(walk);
    step->bytecode = rw_stack_word(walk, fp - java_bytecode_slot(walk));
    step->method = rw_stack_word(walk, fp - JAVA_METHOD);
    return java_take_sender(walk, fp, rw_stack_word(walk, fp - JAVA_SENDER_SP)) && step->method;
}
