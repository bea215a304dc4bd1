// SPDX-License-Identifier: MIT OR GPL-2.0-only
// JIT-generated code has no unwind rules, so it is walked by frame pointer. But in a prologue or an
// epilogue that register is the caller's, and the step would skip the caller. This file detects
// those cases by decoding the instructions that are about to run.
#pragma once

#include "decode.h"
#include "returns.h"

// Enough for the JVM's stub for interface calls. Decoding usually stops after a few instructions.
#define RW_INSTRUCTIONS_AHEAD 36

// The ModRM byte of `jmp [rbx + BYTE]`, with which the JVM's frameless stubs enter a method.
#define RW_JUMP_TO_METHOD 0x63

// For a thread stopped in generated code: the stack address of its return address, if the frame
// pointer does not lead there. Else 0.
RW_FUNCTION uint64_t rw_unframed_return(Walk *walk, uint64_t fp) {
    if (!walk)
        return 0;
    uint64_t pc = walk->cursor.registers[REGISTER_PC], sp = walk->cursor.registers[REGISTER_SP];
    uint64_t code = 0, decoded = RW_UNTOLD;
#pragma GCC unroll 1
    for (int count = 0; count < RW_INSTRUCTIONS_AHEAD; count++) {
        if (rw_env_read(walk, &code, sizeof(code), pc))
            return 0;
        decoded = rw_decode(code);
        pc += RW_LENGTH(decoded);
        if (RW_KIND(decoded) == RW_JUMPS)
            pc += RW_AMOUNT(decoded);
        else if (RW_KIND(decoded) == RW_PASSES && RW_AMOUNT(decoded) <= 0)
            sp += RW_AMOUNT(decoded);
        else
            break;
    }
    switch (RW_KIND(decoded)) {
    case RW_PUSHES_FP:
    case RW_RETURNS:
        return sp;
    case RW_JUMPS_INDIRECTLY:
        return RW_AMOUNT(decoded) == RW_JUMP_TO_METHOD ? sp : 0;
    case RW_SAVES_FP:
        return sp + RW_AMOUNT(decoded) + 8;
    case RW_SETS_FRAME:
        decoded = rw_decode(code >> 24);
        return sp + 8 + (RW_KIND(decoded) == RW_RAISES_FRAME ? RW_AMOUNT(decoded) : 0);
    case RW_RAISES_FRAME:
        return fp == walk->cursor.registers[REGISTER_SP] ? sp + 8 : 0;
    }
    return 0;
}

// For a thread stopped in generated code. Returns whether the frame pointer does not lead to its
// caller, and then sets how the step ended.
RW_INLINE bool rw_leave_unframed(Walk *walk, uint64_t fp, Ending *ending) {
    Cursor *cursor = &walk->cursor;
    uint64_t slot = rw_unframed_return(walk, fp), sp = cursor->registers[REGISTER_SP], pc = 0;
    if (!slot)
        return false;
    *ending = rw_may_be_frame_pointer(cursor, slot) ? rw_read_return(walk, &pc, slot, slot + 8)
                                                    : ENDING_NO_RULES;
    // If the frame pointer points below the return address, this function has already changed it,
    // so the caller's value is the one saved on the stack.
    bool is_saved = fp - sp < slot - sp;
    if (!*ending)
        rw_guess_caller(cursor, pc, slot + 8, is_saved ? slot - 8 : fp, is_saved);
    return true;
}
