// SPDX-License-Identifier: MIT OR GPL-2.0-only
// For an interpreter whose frames name their function, file and line, and say which of them C has
// called. At its innermost evaluator, the steps keep all its frames, with a mark after each "run"
// that one call of the evaluator executes. Each evaluator leaves a mark too. User space then puts
// the runs in the evaluators' places: see runtimes/sources.rs.
#pragma once

#include "runtime.h"

// The most bytes that are read of a name.
#define RW_NAME_LIMIT 512

// Returns the key of some bytes, which it tells. If it cannot, it clears `source->is_told`.
RW_INLINE uint64_t rw_tell_name(Walk *walk, Source *source, uint64_t address, uint64_t size) {
    size = size < RW_NAME_LIMIT ? size : RW_NAME_LIMIT;
    uint64_t key = rw_bytes_key(walk, address, size, 0);
    if (!rw_tell_memory(walk, key, address, size))
        source->is_told = false;
    return key;
}

// Tells a frame, once its names have been told.
RW_INLINE void rw_tell_source(Walk *walk, uint64_t key, const Source *source) {
    *RW_VIEW(Source, walk->room.bytes) = *source;
    if (source->is_told)
        rw_tell(walk, key, sizeof(*source));
}

// Hands an evaluator's frame on, once there are no more of the interpreter's frames to keep.
RW_INLINE Ending rw_leave_evaluator(Walk *walk) {
    if (rw_is_capturing(walk))
        return ENDING_WHOLE;
    RW_TRY(rw_keep_value(walk, SOURCE_EVALUATOR, 0));
    return rw_replace(walk);
}
