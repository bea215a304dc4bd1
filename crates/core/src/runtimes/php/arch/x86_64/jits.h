// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of the code that opcache's JIT makes, which keeps no frame pointer.
#pragma once

#include "pcre.h"

// The hybrid VM keeps its frame and its instruction in r14 and r15.
enum { PHP_FRAME_REGISTER = 14, PHP_OPLINE_REGISTER = 15 };

// The evaluator jumps to this code, which so runs in the evaluator's frame.
RW_INLINE Ending php_leave_opcache(Walk *walk, Ahead *ahead) {
    const PhpLayout *layout = php_layout(walk);
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, layout->jit_start, layout->jit_size);
    uint64_t sp = walk->cursor.registers[REGISTER_SP] + ahead->highest;
    uint64_t pc = rw_stack_word(walk, sp + layout->evaluator_return);
    if (!rw_ends_with_call(rw_guess(walk, pc - 8, 0)) || pc - layout->jit_start < layout->jit_size)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_keep_value(walk, SOURCE_EVALUATOR, 0));
    RW_TRY(rw_go_on(walk, pc, sp + layout->evaluator_return + 8, 0));
    if (layout->evaluator_fp)
        rw_give_saved(walk, REGISTER_FP, sp + layout->evaluator_fp);
    return ENDING_STEPPED;
}
