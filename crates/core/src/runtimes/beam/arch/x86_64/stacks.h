// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Generated code runs on its Erlang process's stack, and moves to the thread's to call C: see
// emit_enter_runtime() in OTP's jit/x86/beam_asm.hpp.
#pragma once

#include "runtime.h"

enum { BEAM_PROCESS_REGISTER = 13 };

// mov r13, rax
#define BEAM_TAKES_PROCESS 0xc58949
#define BEAM_LEAVE 0xc9

// Whether the code has called erts_schedule(), and so has no process.
RW_INLINE bool beam_is_scheduling(Walk *walk) {
    return (rw_word_at(walk, walk->cursor.registers[REGISTER_PC]) & 0xffffff) == BEAM_TAKES_PROCESS;
}

// The process's stack pointer, as the code has it or will take it back from a register. Else 0.
RW_INLINE uint64_t beam_stack_pointer(Walk *walk, uint64_t heap, uint64_t end) {
    Ahead *ahead = rw_variables_as(Ahead, walk);
    if (walk->cursor.registers[REGISTER_SP] - heap <= end - heap)
        return walk->cursor.registers[REGISTER_SP];
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, ahead->pc - 4096, 8192);
    bool is_kept = RW_KIND(ahead->decoded) == RW_LEAVES_FRAME &&
                   (uint8_t)rw_word_at(walk, ahead->pc) != BEAM_LEAVE;
    return is_kept ? rw_register_or_zero(walk, REGISTER_FP) : 0;
}
