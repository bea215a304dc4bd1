// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the caller of a stub. Some state the size of their frame. The others either have a frame
// pointer or no frame, and nothing says which.
#pragma once

#include "stub_frame.h"

// The ModRM byte of `jmp rcx`, with which an adapter enters the interpreter.
#define JAVA_JUMP_TO_INTERPRETER 0xe1
// Code is given as its bytes and their count, for java_has_code.
// `pop rax; mov r13, rsp`, in an adapter to the interpreter.
#define JAVA_POPS_AND_SETS_SENDER_SP 0xec8b4c58, 4
// `and rsp, -16; push rax`, in one to compiled code.
#define JAVA_ALIGNS_ARGUMENTS 0x50f0e48348, 5
// The call stub's frame is larger than this, so a frame pointer that is nearer is not its.
#define JAVA_SMALL_FRAME 88
#define JAVA_THREAD_REGISTER 15
// `mov rsp, [r15 + OFFSET]`, with which the stub that thaws more frames begins.
#define JAVA_LOADS_ENTRY 0xa78b49, 3
// `mov r10, ADDRESS` and `call r10`, with which compiled code calls a stub that may be far away.
#define JAVA_LOADS_TARGET 0xba49, 2
#define JAVA_CALLS_TARGET 0xd2ff41, 3
// The most bytes of code and of stack that a hash's stub has.
#define JAVA_LONGEST_STUB 8192
#define JAVA_LARGEST_STUB_FRAME 768
RW_INLINE bool java_returns_by_frame_pointer(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP), sp = java_sp(walk);
    if (!java_is_frame_pointer(walk, fp))
        return false;
    if (java_state(walk)->called_java)
        return rw_java_returns_by(walk, fp + 8, true, true);
    // Compiled code may leave the register alone, so it may point to a frame further up. That is
    // an interpreted one in a call, or the call stub's.
    if (fp - sp > java_bytecode_slot(walk) && java_last_sp(walk, fp) - sp < fp - sp &&
        rw_stack_word(walk, fp - JAVA_SENDER_SP) - fp < JAVA_FRAME_REACH)
        return false;
    // The barrier at a method's entry pushes a marker before it makes its frame.
    if (rw_stack_word(walk, fp + 8) == ~0ull) {
        bool is_found = rw_java_returns_by(walk, fp + 16, true, false);
        java_step(walk)->saved_fp = fp;
        return is_found;
    }
    return rw_java_returns_by(walk, fp + 8, true,
                              java_is_call_stub(walk) || fp - sp < JAVA_SMALL_FRAME);
}

// If the stub that thaws more frames is at the cursor, the offset of the thread's field that it
// loads.
RW_INLINE uint32_t java_entry_field(Walk *walk) {
    uint64_t pc = java_pc(walk);
    return java_has_code(walk, pc, JAVA_LOADS_ENTRY) ? rw_guess(walk, pc, 3) : 0;
}

// An adapter keeps the return address in rax while it makes room for arguments. Meanwhile the top
// of the stack may hold an old one.
RW_INLINE bool java_has_return_in_rax(Walk *walk) {
    uint64_t pc = java_pc(walk);
    return java_has_code(walk, pc, JAVA_ALIGNS_ARGUMENTS) ||
           java_has_code(walk, pc - 4, JAVA_ALIGNS_ARGUMENTS) ||
           java_has_code(walk, pc - 1, JAVA_POPS_AND_SETS_SENDER_SP);
}

// By what the stub is about to do, if that shows where its return address is.
RW_INLINE bool java_returns_by_its_code(Walk *walk) {
    JavaStep *step = java_step(walk);
    if (java_has_return_in_rax(walk)) {
        step->pc = rw_register_or_zero(walk, JAVA_RAX);
        step->sp = java_sp(walk);
        step->saved_fp = 0;
        return java_is_return(walk, step->pc);
    }
    const Ahead *ahead = &step->ahead;
    uint64_t kind = RW_KIND(ahead->decoded), slot = java_sp(walk) + ahead->rise;
    // An adapter pops the return address, and makes room for arguments under it.
    if (kind == RW_JUMPS_INDIRECTLY && RW_AMOUNT(ahead->decoded) == JAVA_JUMP_TO_INTERPRETER)
        return ahead->highest ? rw_java_returns_by(walk, java_sp(walk), false, false)
                              : !rw_java_between_frames(walk);
    // One to compiled code has yet to pop it.
    if ((ahead->highest == 8 || ahead->rise == 8) &&
        java_has_code(walk, ahead->pc, JAVA_ALIGNS_ARGUMENTS))
        return rw_java_returns_by(walk, java_sp(walk), false, false);
    bool is_saved = kind == RW_POPS_FP || kind == RW_SETS_FRAME;
    bool is_leaving = kind == RW_JUMPS || kind == RW_JUMPS_INDIRECTLY || kind == RW_PUSHES_FP;
    if (!is_saved && kind != RW_RETURNS && (!is_leaving || ahead->has_called))
        return false;
    return rw_java_returns_by(walk, slot + (is_saved ? 8 : 0), is_saved,
                              kind == RW_RETURNS || step->is_upcall);
}

// Whether a word is the frame pointer of the stub at the cursor: its frame returns to a call of it.
RW_FUNCTION int rw_java_is_stubs_frame(Walk *walk, uint64_t fp) {
    if (!walk || fp % 16 || fp - java_sp(walk) >= JAVA_LARGEST_STUB_FRAME)
        return false;
    uint64_t pc = rw_stack_word(walk, fp + 8), call = rw_guess(walk, pc, -5), target = 0;
    if ((uint8_t)call == 0xe8)
        target = pc + (int32_t)(call >> 8);
    else if (java_has_code(walk, pc - 3, JAVA_CALLS_TARGET) &&
             java_has_code(walk, pc - 13, JAVA_LOADS_TARGET))
        target = rw_guess(walk, pc, -11);
    return target >= java_step(walk)->blob && java_pc(walk) - target < JAVA_LONGEST_STUB;
}

// The stubs of some hashes need the frame pointer's register, and keep its value in their frame.
RW_INLINE bool java_returns_by_kept_fp(Walk *walk) {
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
#pragma GCC unroll 1
    for (uint64_t offset = 0; offset < JAVA_LARGEST_STUB_FRAME; offset += 8) {
        if (rw_java_is_stubs_frame(walk, fp))
            return rw_java_returns_by(walk, fp + 8, true, false);
        fp = rw_stack_word(walk, java_sp(walk) + offset);
    }
    return false;
}

// With nothing else to go by, the return address may be on top of the stack. It is not if the stub
// goes on to free some of the stack, as around a collector's barrier: an old one may lie there.
RW_INLINE bool java_returns_by_last_resort(Walk *walk) {
    const Ahead *ahead = &java_step(walk)->ahead;
    if (rw_is_leaf(walk) && java_returns_by_kept_fp(walk))
        return true;
    return ahead->highest <= 0 && ahead->rise <= 0 &&
           rw_java_returns_by(walk, java_sp(walk), false, false);
}

// The call stub saves C++'s registers below its arguments: see generate_call_stub().
RW_INLINE void java_give_cs_registers(Walk *walk, uint64_t fp) {
    rw_give_saved(walk, JAVA_RBX, fp - 56);
#pragma GCC unroll 4
    for (int number = 12; number <= 15; number++)
        rw_give_saved(walk, number, fp - 64 - 8 * (number - 12));
}
