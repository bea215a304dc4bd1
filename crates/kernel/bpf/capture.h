// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Before a snapshot, lets each runtime of the process capture the memory that its steps will need
// in user space. See "Capturing" in the walker's runtime.h.
#pragma once

#include "runtimes.h"

RW_INLINE void rw_begin_capture(struct rw_scratch *scratch, Ending ending) {
    Walk *walk = &scratch->walk;
    scratch->capture.runtime = walk->cursor.runtime;
    scratch->capture.pending_frame = walk->pending_frame;
    scratch->capture.flags = walk->cursor.flags;
    scratch->capture.ending = ending;
    walk->snapshot_key = rw_snapshot_key(scratch);
    walk->room.captured_count = 0;
    walk->is_capturing = true;
}

RW_INLINE Ending rw_end_capture(struct rw_scratch *scratch) {
    Walk *walk = &scratch->walk;
    walk->cursor.runtime = scratch->capture.runtime;
    walk->pending_frame = scratch->capture.pending_frame;
    walk->cursor.flags = scratch->capture.flags;
    walk->is_capturing = false;
    return scratch->capture.ending;
}

// The hint of the process's first linked runtime whose number is above `last`.
RW_INLINE const RuntimeHint *rw_next_hint(uint64_t address_space, uint32_t last) {
#pragma nounroll
    for (uint32_t number = 1; number <= BUILT_IN_LIMIT; number++) {
        const RuntimeHint *hint = rw_is_linked(number) ? rw_hint_at(address_space, number) : NULL;
        if (hint && number > last && hint->address_space == address_space &&
            hint->runtime == number)
            return hint;
    }
    return NULL;
}

// Takes the ending of a walk or of one runtime's capture. Returns ENDING_STEPPED if there is
// another capture to step through, or else how the walk ended.
RW_FUNCTION Ending rw_capture_next(struct rw_scratch *scratch, Ending ending) {
    if (!scratch)
        return ending;
    Walk *walk = &scratch->walk;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    rw_note_thread(&walk->cursor, bpf_get_current_task_btf());
    const RuntimeHint *hint =
        rw_next_hint(walk->cursor.address_space, walk->is_capturing ? runtime->number : 0);
    if (!hint || ending == ENDING_OUT_OF_TIME || !rw_snapshot_fits())
        return walk->is_capturing ? rw_end_capture(scratch) : ending;
    if (!walk->is_capturing)
        rw_begin_capture(scratch, ending);
    __builtin_memset(runtime, 0, offsetof(RuntimeCursor, others));
    runtime->number = hint->runtime;
    runtime->descriptor = hint->descriptor;
    runtime->load_bias = hint->load_bias;
    walk->cursor.flags |= CURSOR_IN_RUNTIME;
    walk->has_room = false;
    return ENDING_STEPPED;
}
