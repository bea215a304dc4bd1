// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Appends frames to a walk, and folds the repeats in very deep stacks.
#pragma once

#include "common.h"

// `hash` must be mixed already, or be a constant.
RW_INLINE uint64_t rw_extend_hash(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * RW_GOLDEN_RATIO;
    return hash ^ hash >> 32;
}

// Either may be any number. Without the product, a small change in one could undo one in the other,
// as with neighbouring names on neighbouring lines.
RW_INLINE uint64_t rw_mix(uint64_t hash, uint64_t word) {
    return rw_extend_hash(hash * RW_GOLDEN_RATIO, word);
}

RW_INLINE Ending rw_append(Walk *walk, uint64_t frame) {
    uint64_t count = walk->cursor.frame_count;
    RW_OPAQUE(count);
    if (rw_unlikely(count >= FRAME_CAPACITY))
        return ENDING_TOO_DEEP;
    walk->frames[count] = frame;
    walk->cursor.frame_count = count + 1;
    walk->hash = rw_extend_hash(walk->hash, frame);
    return ENDING_STEPPED;
}

RW_INLINE bool rw_is_kept_deep(Walk *walk, uint64_t frame) {
    for (uint64_t index = EXACT_FRAMES; index < FRAME_CAPACITY; index++) {
        // The volatile read stops the verifier from exploring each possible count separately.
        if (index >= *(volatile uint32_t *)&walk->cursor.frame_count)
            break;
        if (walk->frames[index] == frame)
            return true;
    }
    return false;
}

Ending rw_append_deep(Walk *walk, uint64_t frame);

// A fast path, since most deep stacks are a recursion of one or two functions: whether the frame
// belongs to such a recursion that is already folded.
RW_INLINE bool rw_goes_round(const Walk *walk, uint64_t frame) {
    const uint64_t *deep = walk->frames + EXACT_FRAMES;
    uint32_t count = walk->cursor.frame_count - EXACT_FRAMES;
    return (count == 2 && deep[1] == FRAME_RECURSION && frame == deep[0]) ||
           (count == 3 && deep[2] == FRAME_RECURSION && (frame == deep[0] || frame == deep[1]));
}

RW_INLINE Ending rw_keep(Walk *walk, uint64_t frame) {
    walk->frame_bits |= frame & ~((int64_t)frame >> 63);
    if (rw_likely(walk->cursor.frame_count < EXACT_FRAMES))
        return rw_append(walk, frame);
    return rw_goes_round(walk, frame) ? ENDING_STEPPED : rw_append_deep(walk, frame);
}
