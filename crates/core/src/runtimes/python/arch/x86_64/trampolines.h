// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The trampoline that `-X perf` copies for each function: see Python/asm_trampoline.S.
#pragma once

#include "abi.h"
#include "runtime.h"

// sub rsp, 8; call rcx; add rsp, 8; ret. These are its first eight bytes.
#define PYTHON_FRAMELESS 0x8348d1ff08ec8348
// push rbp; mov rbp, rsp; call rcx; pop rbp; ret
#define PYTHON_FRAMED 0xc35dd1ffe5894855
// Either may come after an endbr64.
#define PYTHON_LANDING_PAD 0xfa1e0ff3

RW_INLINE bool python_is_at(Walk *walk, uint64_t code, uint64_t offset) {
    return rw_guess(walk, walk->cursor.registers[REGISTER_PC], -offset) == code;
}

// Where the return address is, if the claimed frame is a trampoline's. Else 0.
RW_INLINE uint64_t python_trampoline_return(Walk *walk, bool *has_saved_fp) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    *has_saved_fp = false;
    // In both, the call ends six bytes in.
    if (python_is_at(walk, PYTHON_FRAMELESS, 6) || python_is_at(walk, PYTHON_FRAMELESS, 4))
        return sp + 8;
    *has_saved_fp = python_is_at(walk, PYTHON_FRAMED, 6) || python_is_at(walk, PYTHON_FRAMED, 4) ||
                    python_is_at(walk, PYTHON_FRAMED, 1);
    if (*has_saved_fp)
        return sp + 8;
    uint32_t first = rw_guess(walk, walk->cursor.registers[REGISTER_PC], 0);
    uint64_t start = first == PYTHON_LANDING_PAD ? -4ull : 0;
    bool is_at_an_end =
        python_is_at(walk, PYTHON_FRAMELESS, start) || python_is_at(walk, PYTHON_FRAMELESS, 10) ||
        python_is_at(walk, PYTHON_FRAMED, start) || python_is_at(walk, PYTHON_FRAMED, 7);
    return is_at_an_end ? sp : 0;
}

// Steps out of a trampoline. Other generated code is declined.
RW_INLINE Ending python_leave_trampoline(Walk *walk) {
    bool has_saved_fp = false;
    uint64_t slot = python_trampoline_return(walk, &has_saved_fp);
    if (!slot)
        return rw_decline(walk);
    RW_TRY(rw_keep_value(walk, PYTHON_TRAMPOLINE, 0));
    RW_TRY(rw_return_through(walk, slot));
    if (has_saved_fp)
        rw_give_saved(walk, REGISTER_FP, slot - 8);
    return ENDING_STEPPED;
}
