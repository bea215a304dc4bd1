// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of the code that PCRE's JIT makes.
#pragma once

#include "abi.h"
#include "sources.h"

// PCRE's frames have fewer words than this.
#define PHP_PCRE_WORDS 96

#define php_layout(walk) rw_constants_as(PhpLayout, walk)

// The size of this code's frame is written nowhere, so look for where PCRE has called it.
RW_FUNCTION Ending rw_php_leave_pcre(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    const PhpLayout *layout = php_layout(walk);
#pragma GCC unroll 1
    for (uint64_t index = 0; index < PHP_PCRE_WORDS; index++) {
        uint64_t slot = walk->cursor.registers[REGISTER_SP] + 8 * index;
        uint64_t pc = rw_unsigned(walk, rw_stack_word(walk, slot));
        if (pc - layout->pcre_start < layout->pcre_size &&
            rw_ends_with_indirect_call(rw_guess(walk, pc - 8, 0))) {
            RW_TRY(rw_keep_value(walk, PHP_REGEXP, 0));
            RW_TRY(rw_go_on(walk, pc, slot + 8, RW_ABOVE_RECORD));
            if (RW_RECORD_FLOATS)
                rw_give_saved(walk, REGISTER_FP, slot - 8);
            return ENDING_STEPPED;
        }
    }
    walk->room.failure = 0;
    return rw_decline(walk);
}
