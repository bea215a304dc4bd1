// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of the code that opcache's JIT and PCRE's make. Neither keeps a frame pointer.
#pragma once

#include "abi.h"
#include "sources.h"

// The hybrid VM keeps its frame and its instruction in r14 and r15.
enum { PHP_FRAME_REGISTER = 14, PHP_OPLINE_REGISTER = 15 };

// PCRE's frames have fewer words than this.
#define PHP_PCRE_WORDS 96

#define php_layout(walk) rw_constants_as(PhpLayout, walk)

// Whether eight bytes of code end with a call through a register or memory.
RW_INLINE bool php_ends_with_indirect_call(uint64_t code) {
    return rw_ends_with_call(code) && (code >> 24 & 0xff) != 0xe8;
}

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

// The size of this code's frame is written nowhere, so look for where PCRE has called it.
RW_FUNCTION Ending rw_php_leave_pcre(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    const PhpLayout *layout = php_layout(walk);
#pragma GCC unroll 1
    for (uint64_t index = 0; index < PHP_PCRE_WORDS; index++) {
        uint64_t slot = walk->cursor.registers[REGISTER_SP] + 8 * index;
        uint64_t pc = rw_stack_word(walk, slot);
        if (pc - layout->pcre_start < layout->pcre_size &&
            php_ends_with_indirect_call(rw_guess(walk, pc - 8, 0))) {
            RW_TRY(rw_keep_value(walk, PHP_REGEXP, 0));
            return rw_go_on(walk, pc, slot + 8, 0);
        }
    }
    walk->room.failure = 0;
    return rw_decline(walk);
}
