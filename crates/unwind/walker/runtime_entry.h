// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What happens around each step of a runtime: taking over a claimed frame, and undoing a failure.
#pragma once

#include "runtime.h"
#include "runtime_environment.h"
#include "walker.h"

#define RW_DESCRIBED(walk, descriptor, field)                                                      \
    rw_env_descriptor_word(walk, descriptor, offsetof(Descriptor, field) / 4)
#define RW_DESCRIBED_64(walk, descriptor, field)                                                   \
    rw_two_described_words(walk, descriptor, offsetof(Descriptor, field) / 4)

RW_INLINE uint64_t rw_two_described_words(Walk *walk, uint32_t descriptor, uint32_t index) {
    return rw_env_descriptor_word(walk, descriptor, index) |
           (uint64_t)rw_env_descriptor_word(walk, descriptor, index + 1) << 32;
}

// The runtime that takes the next step, after rw_step has met a claimed frame or in its midst.
RW_INLINE uint32_t rw_due_runtime(Walk *walk) {
    return walk->cursor.flags & CURSOR_IN_RUNTIME ? walk->cursor.runtime.number
                                                  : RW_DESCRIBED(walk, walk->claimant, runtime);
}

// The step that found the pending frame has left its rule in the cache.
RW_INLINE Ending rw_find_frame_end(Walk *walk, uint64_t *into) {
    const CachedRule *entry = rw_rule_at(walk, walk->last_rule);
    *into = 0;
    if (entry->frame != walk->pending_frame || entry->rule.kind != RULE_OFFSET)
        return ENDING_STEPPED;
    uint64_t base = 0;
    Ending ending = rw_register(walk, &base, entry->rule.cfa_register);
    *into = ending ? 0 : base + entry->rule.cfa_offset;
    return ending == ENDING_PAGE_ABSENT ? ending : ENDING_STEPPED;
}

// Makes the state of runtime `number` the current one, and sets the last one's aside.
RW_FUNCTION Ending rw_change_runtime(RuntimeCursor *runtime, uint32_t number) {
    if (!runtime)
        return ENDING_RUNTIME_LOST;
    bool was_met = runtime->met >> (number & 31) & 1;
    if (!runtime->met) {
        runtime->number = 0;
        for (int index = 0; index < OTHER_RUNTIMES; index++)
            runtime->others[index].number = 0;
    }
    // The entry that it has, or else a free one, or else the last.
    OtherRuntime *other = &runtime->others[OTHER_RUNTIMES - 1];
#pragma GCC unroll 8
    for (int index = OTHER_RUNTIMES - 2; index >= 0; index--) {
        if (runtime->others[index].number == (was_met ? number : 0))
            other = &runtime->others[index];
    }
    // Its state has been dropped, and starting again would repeat frames.
    if (was_met && other->number != number)
        return ENDING_RUNTIME_LOST;
    uint64_t kept = was_met ? ~0ull : 0;
    for (int word = 0; word < RUNTIME_STATE_WORDS; word++) {
        uint64_t own = other->state[word] & kept;
        other->state[word] = runtime->state[word];
        runtime->state[word] = own;
    }
    other->number = runtime->number;
    runtime->number = number;
    runtime->met |= 1u << (number & 31);
    return ENDING_STEPPED;
}

// Hands the pending frame, which lies in walk->mapping, to the runtime that claims it.
RW_FUNCTION Ending rw_enter_runtime(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    uint32_t descriptor = walk->claimant, number = RW_DESCRIBED(walk, descriptor, runtime);
    uint64_t frame = walk->pending_frame, file = frame >> FRAME_OFFSET_BITS << FRAME_OFFSET_BITS;
    RW_TRY(rw_find_frame_end(walk, &runtime->frame_end));
    bool is_new = !runtime->met || runtime->number != number;
    if (is_new)
        RW_TRY(rw_change_runtime(runtime, number));
    is_new |= runtime->descriptor != descriptor;
    runtime->load_bias =
        frame & FRAME_ANONYMOUS
            ? RW_DESCRIBED_64(walk, descriptor, load_bias)
            : file - walk->mapping.frame_bias - RW_DESCRIBED_64(walk, descriptor, code_shift);
    runtime->frame = frame;
    runtime->descriptor = descriptor;
    runtime->steps = 0;
    walk->cursor.flags |= CURSOR_IN_RUNTIME;
    if (is_new && RW_DESCRIBED(walk, descriptor, captures))
        rw_env_note_runtime(walk);
    return ENDING_STEPPED;
}

RW_FUNCTION int rw_load_constants(Walk *walk, uint32_t descriptor) {
    if (!walk)
        return 0;
    uint32_t serial = RW_DESCRIBED(walk, descriptor, serial);
    if (walk->room.constants_from == serial)
        return 0;
    // Read through memory, so that the verifier does not explore each possible count separately.
    volatile uint32_t count = RW_DESCRIBED(walk, descriptor, constant_count);
    uint32_t first = offsetof(Descriptor, constants) / 4;
    for (uint32_t index = 0; index < CONSTANT_COUNT && index < count; index++)
        walk->room.constants[index] = rw_two_described_words(walk, descriptor, first + 2 * index);
    if (count)
        walk->room.constants_from = serial;
    return 0;
}

// Comes before a runtime's first step from a frame, and before any that may be one too many.
RW_FUNCTION Ending rw_ready_runtime(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    RuntimeRoom *room = &walk->room;
    bool is_first = !walk->has_room;
    if (is_first) {
        room->lines_read = 0;
        rw_env_ready_room(walk);
        walk->has_room = true;
    }
    if (!(walk->cursor.flags & CURSOR_IN_RUNTIME))
        RW_TRY(rw_enter_runtime(walk));
    if (runtime->steps >= (walk->is_capturing ? RW_CAPTURE_STEPS : RW_RUNTIME_STEPS))
        return ENDING_OVER_BUDGET;
    if (is_first || !runtime->steps)
        rw_load_constants(walk, runtime->descriptor);
    return ENDING_STEPPED;
}

// Ends a step that has failed, has ended the walk, or was part of a capture.
RW_FUNCTION Ending rw_settle_runtime_step(Walk *walk, Ending ending) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    ending = walk->room.failure ?: ending;
    bool has_failed = ending != ENDING_STEPPED && ending != ENDING_WHOLE;
    if (has_failed || walk->is_capturing) {
        walk->cursor.frame_count = walk->room.frame_count_before;
        walk->hash = walk->room.hash_before;
    }
    if (has_failed) {
        __builtin_memcpy(runtime->state, walk->room.state_before, sizeof(runtime->state));
    } else {
        runtime->steps++;
        walk->pending_frame = 0;
    }
    return ending;
}

RW_FUNCTION Ending rw_return_through(Walk *walk, uint64_t slot) {
    uint64_t pc = 0;
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RW_TRY(walk->room.failure);
    RW_TRY(rw_read_return(walk, &pc, slot, slot + sizeof(pc)));
    walk->cursor.known &= RW_PRESERVED_MASK | RW_SP_AND_PC;
    rw_move_to(&walk->cursor, pc, slot + sizeof(pc), 0);
    return ENDING_STEPPED;
}

// One step of any walk. It is inlined, so that a runtime's step is no deeper than a native one.
RW_INLINE Ending rw_step_anywhere(Walk *walk) {
    if (rw_likely(!(walk->cursor.flags & CURSOR_IN_RUNTIME))) {
        Ending ending = rw_step(walk);
        if (rw_likely(ending != ENDING_RUNTIME_UNREADY))
            return ending;
    }
    return rw_env_call_runtime(walk, rw_due_runtime(walk));
}
