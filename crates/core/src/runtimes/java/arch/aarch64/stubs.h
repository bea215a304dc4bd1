// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the caller of a stub. Some state the size of their frame. The others either have a frame
// pointer or no frame, and nothing says which.
#pragma once

#include "stub_frame.h"

// `mov x20, sp`, with which an adapter readies the interpreter, this near to its jump.
#define JAVA_READIES_INTERPRETER 0x910003f4
// A stub that calls nothing has its frame pointer this near. An interpreted frame's is further.
#define JAVA_SMALL_FRAME 64
#define JAVA_THREAD_REGISTER 28
// `ldr x8, [x28, OFFSET]; mov sp, x8`, with which the stub that thaws more frames begins, and the
// bits that hold its offset in words.
#define JAVA_LOADS_ENTRY 0x9100011ff9400388
#define JAVA_FIELD_BITS 0x3ffc00ull
// `and sp, x8, #-16`, with which an adapter makes room for a compiled method's arguments.
#define JAVA_ALIGNS_ARGUMENTS 0x927ced1f
// `stp x10, ANY, [sp, #-16]!; ldr x10, [x8, ANY]` and `ldp x10, ANY, [sp], #16`, which enclose the
// collector's barrier in an adapter: see c2i_entry_barrier().
#define JAVA_BEGINS_BARRIER(code) (((code)&0xffc003ffffff83ff) == 0xf940010aa9bf03ea)
#define JAVA_ENDS_BARRIER(word) (((word)&0xffff83ff) == 0xa8c103ea)
// In bytes. Larger blobs hold other stubs.
#define JAVA_LONGEST_BARRIER 1024
#define JAVA_LARGEST_ADAPTER 8192

RW_FUNCTION int rw_java_is_in_barrier(Walk *walk) {
    if (!walk || java_step(walk)->blob_size > JAVA_LARGEST_ADAPTER)
        return false;
    walk->steps += 2;
#pragma GCC unroll 1
    for (uint64_t back = 4; back <= JAVA_LONGEST_BARRIER; back += 4) {
        uint64_t at = java_pc(walk) - back, code = rw_guess(walk, at, 0);
        if (at < java_step(walk)->blob || JAVA_ENDS_BARRIER(code))
            break;
        if (JAVA_BEGINS_BARRIER(code))
            return true;
    }
    return false;
}

// As rw_java_returns_by. An adapter has pushed a pair before its barrier, outside any frame.
RW_INLINE bool java_stub_returns_by(Walk *walk, uint64_t slot, bool is_fp_saved,
                                    bool may_be_native) {
    JavaStep *step = java_step(walk);
    if (!rw_java_returns_by(walk, slot, is_fp_saved, may_be_native))
        return false;
    if (rw_java_is_in_barrier(walk))
        step->sp = (is_fp_saved ? step->sp : java_sp(walk)) + 16;
    return true;
}

RW_INLINE bool java_returns_by_frame_pointer(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP), sp = java_sp(walk);
    if (!java_is_frame_pointer(walk, fp))
        return false;
    if (java_state(walk)->called_java || (java_is_call_stub(walk) && fp - sp < BLOCK_SIZE))
        return rw_java_returns_by(walk, fp + 8, true, true);
    // Compiled code may leave the register alone, so it may point to a frame further up.
    bool is_own =
        fp - sp < JAVA_SMALL_FRAME ||
        (rw_is_leaf(walk) ? rw_unsigned(walk, rw_stack_word(walk, fp + 8)) == java_link(walk)
                          : rw_stack_word(walk, fp - JAVA_SENDER_SP) - fp >= JAVA_FRAME_REACH);
    return is_own && java_stub_returns_by(walk, fp + 8, true, fp - sp < JAVA_SMALL_FRAME);
}

// If the stub that thaws more frames is at the cursor, the offset of the thread's field that it
// loads.
RW_INLINE uint32_t java_entry_field(Walk *walk) {
    uint64_t code = rw_guess(walk, java_pc(walk), 0);
    return (code & ~JAVA_FIELD_BITS) == JAVA_LOADS_ENTRY ? (code & JAVA_FIELD_BITS) >> 7 : 0;
}

// By what the stub is about to do, if that shows where its return address is.
RW_INLINE bool java_returns_by_its_code(Walk *walk) {
    const Ahead *ahead = &java_step(walk)->ahead;
    uint64_t kind = RW_KIND(ahead->decoded), sp = java_sp(walk) + ahead->rise;
    if (kind == RW_LOADS_LINK && RW_WITH_FP(ahead->decoded))
        return java_stub_returns_by(walk, sp + RW_LINK_AT(ahead->decoded), true, true);
    if (!rw_is_leaf(walk) || ahead->has_called)
        return false;
    if (kind == RW_SETS_FRAME)
        return java_stub_returns_by(walk, sp + RW_AMOUNT(ahead->decoded) + 8, true, true);
    if (kind == RW_JUMPS_INDIRECTLY && !ahead->rise) {
        // An adapter has made room for arguments below its caller's stack pointer.
        uint64_t code = rw_guess(walk, ahead->pc, -8);
        if ((uint32_t)code == JAVA_READIES_INTERPRETER || code >> 32 == JAVA_READIES_INTERPRETER)
            return !rw_java_between_frames(walk);
    }
    bool is_frameless = kind == RW_RETURNS || kind == RW_SAVES_LINK || kind == RW_JUMPS ||
                        kind == RW_JUMPS_INDIRECTLY ||
                        (uint32_t)rw_guess(walk, ahead->pc, 0) == JAVA_ALIGNS_ARGUMENTS;
    return is_frameless && java_stub_returns_by(walk, ahead->rise > 0 ? sp : java_sp(walk), false,
                                                kind == RW_RETURNS || kind == RW_SAVES_LINK);
}

// A stub with no frame may loop for as far as it is looked through. Its link register is its
// caller's, unless that leads back into the stub.
RW_INLINE bool java_returns_by_last_resort(Walk *walk) {
    const JavaStep *step = java_step(walk);
    bool only_loops =
        step->ahead.highest == JAVA_FRAME_REACH && !step->ahead.rise && !step->ahead.has_called;
    return only_loops && rw_is_leaf(walk) && java_link(walk) - step->blob >= step->blob_size &&
           rw_java_returns_by(walk, java_sp(walk), false, false);
}

// The call stub saves C++'s registers below its arguments: see generate_call_stub().
RW_INLINE void java_give_cs_registers(Walk *walk, uint64_t fp) {
#pragma GCC unroll 16
    for (int index = 1; index < SAVED_COUNT; index++)
        rw_give_saved(walk, RW_PRESERVED(index), fp - 8 * (RW_PRESERVED(index) - 10));
}
