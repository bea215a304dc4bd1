// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the method and the caller of an interpreted frame. The layout is that of frame_aarch64.hpp,
// and generate_fixed_frame() builds it.
#pragma once

#include "code_cache.h"

// The interpreter keeps its method in x12, and the bytecode's address in x22.
enum { JAVA_METHOD_REGISTER = 12, JAVA_BYTECODE_REGISTER = 22 };
// `stp xzr, SENDER_SP, [sp, #N]`, which completes a frame this soon after its frame pointer is set.
#define JAVA_STORES_SENDER(word) (((word)&0xffc003ff) == 0xa90003ff)
#define JAVA_BUILDING_LENGTH 8
// `and sp, SENDER_SP, #-16` or `mov sp, SENDER_SP`, the last instruction before the return.
#define JAVA_TAKES_SENDER(word)                                                                    \
    (((word)&0xfffffc1f) == 0x927cec1f || ((word)&0xfffffc1f) == 0x9100001f)

// `ldp x0, x30, [sp], #16`, which restores an exception and the address where it goes on.
// It is the third instruction after the call that finds the handler.
#define JAVA_RESTORES_EXCEPTION 0xa8c17be0

// How far below the frame pointer the bytecode's address is. One more word completes the frame.
RW_INLINE uint64_t java_bytecode_slot(const Walk *walk) {
    return java_layout(walk)->has_mirror_slot ? 72 : 56;
}

#include "interpreted_frame.h"

RW_INLINE uint64_t java_link(Walk *walk) {
    return rw_unsigned(walk, rw_register_or_zero(walk, REGISTER_LINK));
}

// The caller's stack pointer, on the way into a method. The call stub shows which register has it:
// x13, or x19 from JDK 20.
RW_INLINE uint64_t java_sender_sp(Walk *walk) {
    return rw_register_or_zero(walk,
                               rw_word_at(walk, java_layout(walk)->call_stub_return - 8) & 31);
}

// A method that an exception has ended asks for its caller's handler once its own frame is gone.
// See generate_throw_exception().
RW_INLINE bool java_is_unwinding(Walk *walk) {
    JavaStep *step = java_step(walk);
    if ((uint32_t)rw_guess(walk, java_pc(walk), 8) != JAVA_RESTORES_EXCEPTION)
        return false;
    // call_VM_leaf() has saved a pair of its own.
    step->sp = java_sp(walk) + 32;
    step->pc = rw_unsigned(walk, rw_stack_word(walk, step->sp - 8));
    return java_is_return(walk, step->pc);
}

// For a thread on its way into or out of an interpreted method, which has no frame meanwhile.
RW_FUNCTION Ending rw_java_between_frames(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    JavaStep *step = java_step(walk);
    uint32_t word = rw_word_at(walk, java_pc(walk));
    step->method = step->saved_fp = 0;
    if (!rw_is_leaf(walk))
        return java_is_unwinding(walk) ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    step->pc = java_link(walk);
    if (java_is_interpreter(walk, step->pc) || RW_KIND(rw_decode(word)) == RW_RETURNS)
        step->sp = java_sp(walk);
    else if (JAVA_TAKES_SENDER(word))
        step->sp = rw_register_or_zero(walk, word >> 5 & 31) & -16ull;
    else
        step->sp = java_sender_sp(walk);
    bool is_found = java_is_frame_pointer(walk, step->sp) && java_is_return(walk, step->pc);
    return is_found ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
}

// Whether the frame pointer has just been set, so that the frame still has stale words.
RW_FUNCTION int rw_java_is_building(Walk *walk, uint64_t fp) {
    if (!walk || fp - java_sp(walk) != java_bytecode_slot(walk) + 8)
        return false;
#pragma GCC unroll 1
    for (uint64_t index = 0; index < JAVA_BUILDING_LENGTH; index++) {
        if (JAVA_STORES_SENDER((uint32_t)rw_guess(walk, java_pc(walk), 4 * index)))
            return true;
    }
    return false;
}

RW_INLINE Ending java_find_interpreted(Walk *walk) {
    JavaStep *step = java_step(walk);
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    bool is_in_call = java_state(walk)->called_java ||
                      (!rw_is_leaf(walk) && !rw_java_follows_call(walk, java_pc(walk)));
    if (rw_likely(is_in_call))
        return rw_java_read_frame(walk, fp) ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
    if (!java_is_frame_pointer(walk, fp) || fp - java_sp(walk) <= java_bytecode_slot(walk))
        return java_is_frame_pointer(walk, fp) && fp == java_sp(walk) &&
                       rw_java_read_frame(walk, fp)
                   ? ENDING_STEPPED
                   : rw_java_between_frames(walk);
    if (rw_is_leaf(walk) && rw_java_is_building(walk, fp)) {
        step->bytecode = 0;
        step->method = rw_register_or_zero(walk, JAVA_METHOD_REGISTER);
        return java_take_sender(walk, fp, java_sender_sp(walk)) ? ENDING_STEPPED
                                                                : ENDING_RUNTIME_LOST;
    }
    // Any frame but the innermost is in a call, and so has a last stack pointer.
    if (java_last_sp(walk, fp) || !rw_java_read_frame(walk, fp))
        return rw_java_between_frames(walk);
    uint64_t live = rw_register_or_zero(walk, JAVA_BYTECODE_REGISTER);
    if (rw_is_leaf(walk) && live - step->bytecode + JAVA_CODE_REACH < 2 * JAVA_CODE_REACH)
        step->bytecode = step->bytecode ? live : 0;
    return ENDING_STEPPED;
}
