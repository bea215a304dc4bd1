// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the generators that wait in `yield from`. They are not among the frames: the one that runs
// is followed by a placeholder, which lies in the outermost. See zend_generator_resume().
#pragma once

#include "runtime.h"

// In a zend_execute_data: a generator's frame has it as `return_value`, and a placeholder as
// `This`.
enum { PHP_GENERATOR = 16, PHP_THIS = 32 };
// In a zend_generator: `execute_data` and the placeholder. Both lie further on in older versions,
// which have one more field before them.
enum { PHP_OWN_FRAME = 56, PHP_PLACEHOLDER = 184, PHP_LAST_PLACEHOLDER = 200 };
// From `execute_data`: the generator that it delegates to, how many delegate to it, and that one if
// it is the only one. PHP 7.4, whose placeholder is the last, has another field before that.
enum { PHP_DELEGATE = 96, PHP_DELEGATOR_COUNT = 104, PHP_ONLY_DELEGATOR = 112 };
// In a frame's call info.
enum { PHP_CALL_GENERATOR = 1 << 24 };
// How far from the outermost generator one is looked for that shares its delegate with others.
#define PHP_MOST_DELEGATIONS 128

RW_INLINE bool php_is_placeholder(Walk *walk, uint64_t frame) {
    uint64_t offset = frame - rw_word_at(walk, frame + PHP_THIS);
    return offset >= PHP_PLACEHOLDER && offset <= PHP_LAST_PLACEHOLDER;
}

// The frame of the generator that waits for `delegate`, or 0.
RW_FUNCTION uint64_t rw_php_delegator(Walk *walk, uint64_t placeholder, uint64_t delegate) {
    if (!walk)
        return 0;
    uint64_t generator = rw_word_at(walk, placeholder + PHP_THIS), size = placeholder - generator;
    uint64_t own_frame = PHP_OWN_FRAME + (size > PHP_PLACEHOLDER ? 8 : 0);
    if ((uint32_t)rw_word_at(walk, delegate + own_frame + PHP_DELEGATOR_COUNT) == 1)
        generator = rw_word_at(walk, delegate + own_frame + PHP_ONLY_DELEGATOR +
                                         (size == PHP_LAST_PLACEHOLDER ? 8 : 0));
#pragma GCC unroll 1
    for (int depth = 0; generator && depth < PHP_MOST_DELEGATIONS; depth++) {
        uint64_t next = rw_word_at(walk, generator + own_frame + PHP_DELEGATE);
        if (next == delegate) {
            walk->steps += depth / 4;
            uint64_t frame = rw_word_at(walk, generator + own_frame);
            return rw_guess(walk, frame, PHP_GENERATOR) == generator ? frame : 0;
        }
        generator = next;
    }
    return 0;
}
