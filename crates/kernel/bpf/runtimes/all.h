// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Gives each step to whoever owns the frame at the cursor: native rules, or a runtime.
#pragma once

#include "../runtime.h"
#include "ghc.h"
#include "go.h"
#include "python.h"

// The most steps that a runtime may take from one claimed frame.
#define RW_RUNTIME_STEPS 65536

RW_INLINE Ending rw_step_in_runtime(Walk *walk) {
    switch (walk->cursor.runtime.number) {
    case RUNTIME_GHC:
        return rw_ghc_step(walk);
    case RUNTIME_GO:
        return rw_end_call(walk->process, rw_go_locate(walk));
    case RUNTIME_PYTHON:
        return rw_python_step__off(walk);
    default:
        return rw_end_call(
            walk->process,
            rw_call_locator(walk->process, walk->cursor.runtime.number - RUNTIME_FIRST_LOCATOR));
    }
}

RW_INLINE uint64_t rw_two_words(uint32_t position) {
    return rw_word(position) | (uint64_t)rw_word(position + 1) << 32;
}

// The step that found the pending frame has left its rule in the cache.
RW_INLINE Ending rw_find_frame_end(Walk *walk, uint64_t *into) {
    const CachedRule *entry = rw_cache_pair(walk, walk->pending_frame);
    if (entry->frame != walk->pending_frame)
        entry++;
    *into = 0;
    if (entry->frame != walk->pending_frame || entry->rule.kind != RULE_OFFSET)
        return ENDING_STEPPED;
    uint64_t base = 0;
    Ending ending = rw_register(walk, &base, entry->rule.cfa_register);
    *into = ending ? 0 : base + entry->rule.cfa_offset;
    return ending == ENDING_PAGE_ABSENT ? ending : ENDING_STEPPED;
}

// Hands the pending frame, which lies in walk->mapping, to the runtime that claims it.
RW_INLINE Ending rw_enter_runtime(Walk *walk) {
    RuntimeCursor *runtime = &walk->cursor.runtime;
    uint32_t descriptor = rw_descriptor_of(&walk->mapping);
    uint32_t number = rw_word(RW_DESCRIPTOR_WORD(descriptor, runtime)) & 15;
    RW_TRY(rw_find_frame_end(walk, &runtime->frame_end));
    if (!runtime->met)
        walk->room.lines_read = 0;
    if (!(runtime->met >> number & 1))
        __builtin_memset(runtime->state, 0, sizeof(runtime->state));
    else if (runtime->number != number)
        // Another runtime has overwritten the state, and starting again would repeat frames.
        return ENDING_RUNTIME_LOST;
    uint64_t file = walk->pending_frame >> FRAME_OFFSET_BITS << FRAME_OFFSET_BITS;
    runtime->load_bias =
        file - walk->mapping.frame_bias - rw_two_words(RW_DESCRIPTOR_WORD(descriptor, code_shift));
    runtime->met |= 1u << number;
    runtime->number = number;
    runtime->descriptor = descriptor;
    runtime->steps = runtime->wanted = 0;
    walk->cursor.flags |= CURSOR_IN_RUNTIME;
    return ENDING_STEPPED;
}

RW_FUNCTION Ending rw_before_runtime_step(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    RuntimeRoom *room = &walk->room;
    if (!(walk->cursor.flags & CURSOR_IN_RUNTIME))
        RW_TRY(rw_enter_runtime(walk));
    if (runtime->steps >= RW_RUNTIME_STEPS)
        return ENDING_OVER_BUDGET;
    if (room->constants_from != runtime->descriptor) {
        uint32_t constants = RW_DESCRIPTOR_WORD(runtime->descriptor, constants);
        for (uint32_t index = 0; index < CONSTANT_COUNT; index++)
            room->constants[index] = rw_two_words(constants + 2 * index);
        room->constants_from = runtime->descriptor;
    }
    room->frame_count_before = walk->cursor.frame_count;
    room->hash_before = walk->hash;
    __builtin_memcpy(room->state_before, runtime->state, sizeof(runtime->state));
    return ENDING_STEPPED;
}

RW_FUNCTION Ending rw_after_runtime_step(Walk *walk, Ending ending) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    if (ending == ENDING_STEPPED || ending == ENDING_WHOLE) {
        runtime->steps++;
        walk->pending_frame = 0;
    } else {
        walk->cursor.frame_count = walk->room.frame_count_before;
        walk->hash = walk->room.hash_before;
        __builtin_memcpy(runtime->state, walk->room.state_before, sizeof(runtime->state));
    }
    return ending;
}

// Inlined, so that a runtime's step uses no more of BPF's call depth than a native one.
RW_INLINE Ending rw_step_anywhere(Walk *walk) {
    if (rw_likely(!(walk->cursor.flags & CURSOR_IN_RUNTIME))) {
        Ending ending = rw_step(walk);
        if (rw_likely(!ending))
            return ending;
        if (ending != ENDING_RUNTIME_UNREADY &&
            !(rw_user_space_can_go_on(ending) && rw_python_go_ahead__off(walk)))
            return ending;
    }
    RW_TRY(rw_before_runtime_step(walk));
    return rw_after_runtime_step(walk, rw_step_in_runtime(walk));
}
