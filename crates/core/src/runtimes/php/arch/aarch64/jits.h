// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of the code that opcache's JIT makes.
#pragma once

#include "pcre.h"

// The hybrid VM keeps its frame and its instruction in x27 and x28.
enum { PHP_FRAME_REGISTER = 27, PHP_OPLINE_REGISTER = 28 };

// The evaluator jumps to this code, which so runs in the evaluator's frame, with its frame pointer.
RW_INLINE Ending php_leave_opcache(Walk *walk, Ahead *ahead) {
    const PhpLayout *layout = php_layout(walk);
    uint64_t fp = rw_register_or_zero(walk, REGISTER_FP);
    if (fp - walk->cursor.registers[REGISTER_SP] >= BLOCK_SIZE)
        return ENDING_RUNTIME_LOST;
    uint64_t pc = rw_unsigned(walk, rw_stack_word(walk, fp + 8));
    if (!rw_ends_with_call(rw_guess(walk, pc - 8, 0)) || pc - layout->jit_start < layout->jit_size)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_keep_value(walk, SOURCE_EVALUATOR, 0));
    RW_TRY(rw_go_on(walk, pc, fp + 16, RW_ABOVE_RECORD));
    rw_give_saved(walk, REGISTER_FP, fp);
    return ENDING_STEPPED;
}
