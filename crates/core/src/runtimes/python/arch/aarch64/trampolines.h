// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The trampoline that `-X perf` copies for each function: see Python/asm_trampoline.S.
#pragma once

#include "abi.h"
#include "runtime.h"

// `mov x29, sp; blr x3`, which follow the push of its frame record.
#define PYTHON_TRAMPOLINE_CALL 0xd63f0060910003fd

// Steps out of a trampoline, by its frame pointer. Other generated code is declined.
RW_INLINE Ending python_leave_trampoline(Walk *walk) {
    uint64_t pc = walk->cursor.registers[REGISTER_PC];
#pragma GCC unroll 1
    for (int64_t offset = -16; offset <= 12; offset += 4) {
        if (rw_guess(walk, pc, offset) == PYTHON_TRAMPOLINE_CALL) {
            RW_TRY(rw_keep_value(walk, PYTHON_TRAMPOLINE, 0));
            return rw_replace(walk);
        }
    }
    return rw_decline(walk);
}
