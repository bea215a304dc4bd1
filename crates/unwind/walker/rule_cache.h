// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps rules from one walk to the next. They lie in the order that their frames were first met, so
// a caller's rule usually follows its callee's, and a walk that repeats an earlier one reads memory
// in sequence. That matters, since the CPU's caches go cold between samples.
#pragma once

#include "environment.h"

RW_INLINE CachedRule *rw_rule_at(Walk *walk, uint64_t place) {
    return &walk->rule_cache[place % RULE_CACHE_SIZE];
}

// The two places where a frame may be, the newer first.
RW_INLINE uint16_t *rw_index_pair(Walk *walk, uint64_t frame) {
    return &walk->rule_index[2 * (frame * RW_GOLDEN_RATIO >> (64 - RULE_CACHE_BITS))];
}

// The place of a frame's rule, or else of some other. `callee` is the place to try after.
RW_INLINE uint64_t rw_find_cached(Walk *walk, uint64_t frame, uint64_t callee) {
    uint64_t place = (callee + 1) % RULE_CACHE_SIZE;
    if (rw_likely(rw_rule_at(walk, place)->frame == frame))
        return place;
    const uint16_t *pair = rw_index_pair(walk, frame);
    return pair[rw_rule_at(walk, pair[0])->frame != frame] % RULE_CACHE_SIZE;
}

// Puts a frame's rule in place of the oldest, and makes that walk->last_rule.
RW_FUNCTION Ending rw_fill_cache(Walk *walk, uint64_t frame) {
    if (!walk)
        return ENDING_UNKNOWN_CODE;
    walk->last_rule = walk->rule_count % RULE_CACHE_SIZE;
    CachedRule *entry = rw_rule_at(walk, walk->last_rule);
    entry->frame = 0;
    if (frame & FRAME_ANONYMOUS)
        entry->rule = (Rule){.kind = RULE_DECLINED};
    else
        RW_TRY(rw_env_rule(walk, &entry->rule, frame));
    entry->frame = frame;
    uint16_t *pair = rw_index_pair(walk, frame);
    pair[1] = pair[0];
    pair[0] = walk->rule_count++;
    return ENDING_STEPPED;
}
