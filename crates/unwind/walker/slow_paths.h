// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines the functions that frames.h and memory.h call when their inline paths do not apply.
#pragma once

#include "frames.h"
#include "memory.h"

// A frame's saved registers lie within this many bytes below its return address.
#define RW_WINDOW_LEAD 56

// The window is the walk's copy of part of the stack. A read costs about the same whatever its
// size, so this copies many frames at once. It stops at the end of the page, because the whole read
// fails if any of its pages is absent.
RW_FUNCTION Ending rw_move_window(Walk *walk, uint64_t address) {
    if (!walk)
        return ENDING_PAGE_ABSENT;
    uint64_t in_page = address & (BLOCK_SIZE - 1);
    uint64_t lead = in_page < RW_WINDOW_LEAD ? in_page : RW_WINDOW_LEAD;
    uint64_t size = rw_env_reach(walk, address, BLOCK_SIZE - in_page);
    size = lead + (size < 8 ? 8 : size);
    RW_OPAQUE(size);
    if (size > WINDOW_SIZE)
        size = WINDOW_SIZE;

    Ending ending = rw_env_read(walk, walk->window, size, address - lead);
    walk->window_start = address - lead;
    walk->window_reach = ending ? 0 : size - 7;
    return ending;
}

// Beyond EXACT_FRAMES, each distinct frame is kept once and each run of repeats becomes one marker.
// That folds recursion of any period, and still keeps the frames near the root.
RW_FUNCTION Ending rw_append_deep(Walk *walk, uint64_t frame) {
    if (!walk)
        return ENDING_TOO_DEEP;
    if (!rw_is_kept_deep(walk, frame))
        return rw_append(walk, frame);
    uint64_t last = *(volatile uint32_t *)&walk->cursor.frame_count - 1ull;
    RW_OPAQUE(last);
    if (last < FRAME_CAPACITY && walk->frames[last] == FRAME_RECURSION)
        return ENDING_STEPPED;
    return rw_append(walk, FRAME_RECURSION);
}

// A failed step does not record its frame, so that it can be retried elsewhere. If there will be no
// retry, this records that frame.
RW_FUNCTION Ending rw_keep_pending(Walk *walk) {
    if (!walk || !walk->pending_frame)
        return ENDING_STEPPED;
    uint64_t frame = walk->pending_frame;
    walk->pending_frame = 0;
    return rw_keep(walk, frame);
}
