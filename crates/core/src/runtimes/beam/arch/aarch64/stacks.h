// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Generated code keeps its Erlang process's stack pointer in x20, and pushes its return address
// there itself: see emit_enter_erlang_frame() in OTP's jit/arm/beam_asm.hpp.
#pragma once

#include "runtime.h"

enum { BEAM_STACK_REGISTER = 20, BEAM_PROCESS_REGISTER = 21 };

// mov x21, x0
#define BEAM_TAKES_PROCESS 0xaa0003f5
// `str x30, [x20, #-8]!` and `ldr x30, [x20], #N`
#define BEAM_PUSHES_LINK 0xf81f8e9e
#define BEAM_POPS_LINK(word) (((word)&0xffe00fff) == 0xf840069e)
#define BEAM_LOOK_AHEAD 48

// Whether the code has called erts_schedule(), and so has no process.
RW_INLINE bool beam_is_scheduling(Walk *walk) {
    return (uint32_t)rw_word_at(walk, walk->cursor.registers[REGISTER_PC]) == BEAM_TAKES_PROCESS;
}

// The process's stack pointer, as the code has it. It is stale if C has moved the stack.
RW_INLINE uint64_t beam_stack_pointer(Walk *walk, uint64_t heap, uint64_t end) {
    return rw_register_or_zero(walk, BEAM_STACK_REGISTER);
}

// A return address that is not on the process's stack, or 0: the link register between two
// functions, or what a shared fragment has saved on the thread's stack in order to call C.
RW_FUNCTION uint64_t rw_beam_unpushed_return(Walk *walk) {
    if (!walk)
        return 0;
    uint64_t pc = walk->cursor.registers[REGISTER_PC], fp = rw_register_or_zero(walk, REGISTER_FP);
    if (fp == walk->cursor.registers[REGISTER_SP])
        return rw_stack_word(walk, fp + 8);
    if (!rw_is_leaf(walk))
        return 0;
#pragma GCC unroll 1
    for (int count = 0; count < BEAM_LOOK_AHEAD; count++) {
        uint32_t word = rw_guess(walk, pc & -8ull, 0) >> 8 * (pc & 4);
        uint64_t decoded = rw_decode(word);
        if (word == BEAM_PUSHES_LINK || RW_KIND(decoded) == RW_RETURNS ||
            RW_KIND(decoded) == RW_SAVES_LINK || RW_KIND(decoded) == RW_SETS_FRAME)
            return rw_register_or_zero(walk, REGISTER_LINK);
        if (BEAM_POPS_LINK(word) || (RW_KIND(decoded) != RW_PASSES && RW_KIND(decoded) != RW_JUMPS))
            break;
        pc += RW_KIND(decoded) == RW_JUMPS ? RW_AMOUNT(decoded) : 4;
    }
    return 0;
}
