// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How GHC's code uses the registers and the C stack.
#pragma once

#include "runtime.h"

// StgRun (rts/StgCRun.c) enters Haskell code from C. Its return address is this far above the rsp
// of Haskell code, just above six saved registers.
#define GHC_RUN_RETURN 16432
#define GHC_RUN_SAVED 6
// The scheduler's own frame, above that address, has no more words than this.
#define GHC_SCHEDULER_WORDS 24
// Haskell code lowers rsp by at most this much, for the arguments of a C call.
#define GHC_RUN_SLACK 128
// StgRun's first bytes: sub $0x30,%rsp; mov %rsp,%rax; and a prefix.
#define GHC_RUN_CODE 0x48e0894830ec8348

// The Haskell stack pointer is rbp, and the base register r13.
enum { GHC_SP = 6, GHC_BASE = 13 };
// rbx and r14
enum { GHC_TASK_REGISTER = 3, GHC_OTHER_TASK_REGISTER = 14 };

// What `code`, the eight bytes before the return address `pc`, calls directly. Else 0.
RW_INLINE uint64_t ghc_direct_callee(uint64_t code, uint64_t pc) {
    return (uint8_t)(code >> 24) == 0xe8 ? pc + ((int64_t)code >> 32) : 0;
}

// If the function that starts with `code` is StgRun: how far above its return address its caller's
// stack pointer lies. Else 0.
RW_INLINE uint64_t rw_ghc_run_top(Walk *walk, uint64_t function, uint64_t code) {
    return code == GHC_RUN_CODE ? 8 : 0;
}

// A call lowers the stack pointer, so no other code shares that of Haskell code.
RW_INLINE bool ghc_is_in_stub(Walk *walk) { return false; }

// Gives the registers that StgRun saved below its return address, which is at `slot`.
RW_INLINE void ghc_give_saved(Walk *walk, uint64_t slot) {
#pragma GCC unroll 16
    for (int index = 0; index < GHC_RUN_SAVED; index++)
        rw_give_saved(walk, RW_PRESERVED(index), slot - 8 * (GHC_RUN_SAVED - index));
}
