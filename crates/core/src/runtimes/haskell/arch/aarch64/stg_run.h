// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How GHC's code uses the registers and the C stack.
#pragma once

#include "runtime.h"

// StgRun (rts/StgCRun.c) enters Haskell code from C. Its return address is this far above the sp
// of Haskell code, just above this many words of saved registers.
#define GHC_RUN_RETURN 16552
#define GHC_RUN_SAVED 13
// The compiler's frame around that, and the scheduler's above it, have no more words than this.
#define GHC_SCHEDULER_WORDS 44
// Haskell code lowers sp by at most this much, for the arguments of a C call.
#define GHC_RUN_SLACK 128
// `mov x29, sp; stp x16, x17, [sp, #-16]!`, which come this soon in StgRun.
#define GHC_RUN_CODE 0xa9bf47f0910003fd
#define GHC_RUN_OPENING 16
// `br x17`, which ends a PLT stub.
#define GHC_STUB_JUMP 0xd61f0220

// The Haskell stack pointer is x20, and the base register x19.
enum { GHC_SP = 20, GHC_BASE = 19 };
enum { GHC_TASK_REGISTER = 21, GHC_OTHER_TASK_REGISTER = 22 };

// What `code`, the eight bytes before the return address `pc`, calls directly. Else 0.
RW_INLINE uint64_t ghc_direct_callee(uint64_t code, uint64_t pc) {
    return code >> 58 == 0x25 ? pc - 4 + rw_branch_distance(code >> 32) : 0;
}

// If the function that starts with `code` is StgRun: how far above its return address its caller's
// stack pointer lies. Else 0. The compiler wraps StgRun's assembly in a frame of its own.
RW_FUNCTION uint64_t rw_ghc_run_top(Walk *walk, uint64_t function, uint64_t code) {
    uint64_t first = rw_decode(code), second = rw_decode(code >> 32);
    int64_t wrapper = RW_AMOUNT(first) ?: RW_AMOUNT(second);
#pragma GCC unroll 1
    for (int index = 0; index < GHC_RUN_OPENING; index++) {
        if (rw_guess(walk, function, 4 * index) == GHC_RUN_CODE)
            return 8 - wrapper;
    }
    return 0;
}

// Whether a leaf is C's code that has no frame, and so shares the stack pointer of Haskell code.
RW_INLINE bool ghc_is_in_stub(Walk *walk) {
    uint64_t pc = walk->cursor.registers[REGISTER_PC];
    uint64_t near = rw_guess(walk, pc, 0), far = rw_guess(walk, pc, 8);
    return (uint32_t)near == GHC_STUB_JUMP || near >> 32 == GHC_STUB_JUMP ||
           (uint32_t)far == GHC_STUB_JUMP || far >> 32 == GHC_STUB_JUMP;
}

// Gives the registers that StgRun saved below its return address, which is at `slot`.
RW_INLINE void ghc_give_saved(Walk *walk, uint64_t slot) {
    rw_give_saved(walk, REGISTER_FP, slot - 8);
#pragma GCC unroll 16
    for (int index = 1; index < SAVED_COUNT; index++) {
        int after_first = RW_PRESERVED(index) - 19;
        rw_give_saved(walk, RW_PRESERVED(index),
                      slot - 40 - 16 * (after_first / 2) + 8 * (after_first % 2));
    }
}
