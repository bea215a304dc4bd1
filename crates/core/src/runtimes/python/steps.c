// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Puts CPython's frames in the place of each call of its evaluation function.
//
// A run of Python frames replaces a native frame only if its anchor (see code.h) lies inside
// that frame. That keeps the order right, and a call with no Python frames at the moment stays
// native.

#include "owners.h"
#include "thread.h"
#include "trampolines.h"

enum { PYTHON_START, PYTHON_MEASURE, PYTHON_SEARCH, PYTHON_SHOW };

// Values of `f_state` in 3.10.
enum { PYTHON_SUSPENDED = -1, PYTHON_EXECUTING = 0, PYTHON_UNWINDING = 2 };

// The `owner` of a frame that only marks a call from C is at least this.
#define PYTHON_OWNED_BY_C 3

#define PYTHON_MOST_BETWEEN 24
#define PYTHON_MOST_STATE_SIZE 512

RW_INLINE bool python_in_prologue(Walk *walk) {
    uint64_t start = walk->cursor.runtime.load_bias + python_layout(walk)->evaluator;
    return rw_is_leaf(walk) &&
           walk->cursor.registers[REGISTER_PC] - start < python_layout(walk)->prologue_size;
}

RW_INLINE bool python_is_here(Walk *walk, uint64_t address) {
    return address >= walk->cursor.registers[REGISTER_SP] &&
           address < walk->cursor.runtime.frame_end;
}

// Starts on the next run. 3.10 links a `cframe` and its frame in separate stores, and unlinks them
// likewise. If the thread stopped in between, this skips whichever of the two is linked.
RW_FUNCTION Ending rw_python_begin_run(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    PythonState *state = python_state(walk);
    if (python_layout(walk)->frame_state && state->anchor && rw_is_leaf(walk)) {
        bool is_linked = python_is_here(walk, state->anchor);
        if (is_linked && python_in_prologue(walk)) {
            state->anchor = PYTHON_READ(walk, state->anchor, cframe_previous);
            is_linked = false;
        }
        if (!is_linked && state->frame) {
            uint8_t stage = PYTHON_READ(walk, state->frame, frame_state);
            if (stage != PYTHON_EXECUTING && stage != PYTHON_UNWINDING &&
                !(uint32_t)PYTHON_READ(walk, state->thread, thread_tracing))
                state->frame = PYTHON_READ(walk, state->frame, frame_previous);
        }
    }
    state->end = state->frame;
    state->phase = PYTHON_MEASURE;
    return ENDING_STEPPED;
}

RW_INLINE Ending python_search(Walk *walk) {
    if (!rw_python_search(walk))
        return ENDING_STEPPED;
    return python_state(walk)->interpreter ? rw_python_begin_run(walk) : rw_decline(walk);
}

RW_INLINE bool python_marks_call(Walk *walk, uint64_t frame) {
    return python_layout(walk)->frame_owner &&
           (uint8_t)PYTHON_FIELD(walk, frame, frame_owner) >= PYTHON_OWNED_BY_C;
}

// In 3.10 a run is one frame, after any suspended generators that `throw` has linked in.
RW_INLINE bool python_ends_run(Walk *walk, uint64_t frame) {
    if (!python_layout(walk)->thread_cframe)
        return python_is_here(walk, frame) || python_marks_call(walk, frame);
    if (rw_is_leaf(walk) || (int32_t)PYTHON_READ(walk, frame, frame_depth) <= 0)
        return true;
    int8_t stage = PYTHON_READ(walk, frame, frame_state);
    return (stage != PYTHON_EXECUTING && stage != PYTHON_SUSPENDED) ||
           (uint32_t)PYTHON_READ(walk, python_state(walk)->thread, thread_tracing);
}

// Finds the run's end and its anchor, which is 0 if there is no run. Returns whether it is done.
RW_FUNCTION int rw_python_measure(Walk *walk) {
    if (!walk)
        return false;
    PythonState *state = python_state(walk);
    if (!python_layout(walk)->thread_frame) {
        // The outermost `cframe` is the thread's own, and no call's.
        uint64_t outer = state->anchor ? PYTHON_READ(walk, state->anchor, cframe_previous) : 0;
        state->end = outer ? PYTHON_READ(walk, outer, cframe_frame) : 0;
        state->anchor = outer ? state->anchor : 0;
        return true;
    }
    for (int count = 0; count < PYTHON_LINKS_AT_ONCE; count++) {
        uint64_t frame = state->end;
        if (!frame) {
            state->anchor = 0;
            return true;
        }
        state->end = PYTHON_FIELD(walk, frame, frame_previous);
        if (python_ends_run(walk, frame)) {
            state->anchor = python_layout(walk)->thread_cframe ? state->anchor : frame;
            return true;
        }
    }
    return false;
}

RW_INLINE void python_pass_run(Walk *walk) {
    PythonState *state = python_state(walk);
    state->frame = state->end;
    // The `cframe` is on the C stack, so the window may already hold it.
    uint64_t link = state->anchor + python_layout(walk)->cframe_previous, outer = 0;
    if (python_layout(walk)->thread_cframe)
        state->anchor = rw_read_window(walk, &outer, link) ? outer : rw_word_at(walk, link);
    state->phase = PYTHON_MEASURE;
}

// In a recursion through C, and in any recursion in 3.10, the same native frames repeat between
// Python frames. A repeat is replaced by PYTHON_FRAME_DITTO, so that more Python frames fit.
RW_FUNCTION int rw_python_fold(Walk *walk) {
    if (!walk)
        return 0;
    const uint64_t python_frame = rw_item(walk, 0, PYTHON_FRAME, 0);
    PythonState *state = python_state(walk);
    uint64_t hash = 0;
    for (uint64_t between = 0; between < PYTHON_MOST_BETWEEN; between++) {
        uint64_t index = *(volatile uint32_t *)&walk->cursor.frame_count - 1ull - between;
        RW_OPAQUE(index);
        if (index >= EXACT_FRAMES)
            break;
        uint64_t frame = walk->frames[index];
        if (!(frame & FRAME_ITEM) || frame == rw_item(walk, 0, PYTHON_TRAMPOLINE, 0)) {
            hash = rw_mix(hash, frame);
            continue;
        }
        if ((frame & ~RW_ITEM_VALUE_MASK) != python_frame)
            break;
        if (between && hash == state->last_between) {
            walk->frames[index] = frame | (uint64_t)PYTHON_FRAME_DITTO << ITEM_VALUE_BITS;
            walk->cursor.frame_count = index + 1;
        }
        state->last_between = between ? hash : state->last_between;
        return 0;
    }
    state->last_between = 0;
    return 0;
}

// In 3.10, `throw` makes a generator the thread's frame before it gives it a caller.
RW_INLINE bool python_lacks_callers(Walk *walk) {
    PythonState *state = python_state(walk);
    if (!python_layout(walk)->frame_state || state->end)
        return false;
    // The outermost call's `cframe` links to one that is embedded in the PyThreadState.
    uint64_t outer = PYTHON_READ(walk, state->anchor, cframe_previous);
    return outer && outer - state->thread >= PYTHON_MOST_STATE_SIZE;
}

// Decides whether the run belongs to this native frame, to an inner one that the walk did not see,
// or to an outer one.
RW_INLINE Ending python_match(Walk *walk) {
    PythonState *state = python_state(walk);
    RW_TRY(walk->room.failure);
    uint64_t anchor = state->anchor;
    bool is_here = python_is_here(walk, anchor);
    if (anchor &&
        (anchor < walk->cursor.registers[REGISTER_SP] || (is_here && python_in_prologue(walk)))) {
        python_pass_run(walk);
        return ENDING_STEPPED;
    }
    if (anchor && is_here) {
        if (python_lacks_callers(walk))
            return ENDING_RUNTIME_LOST;
        RW_TRY(walk->room.failure);
        if (!state->has_matched)
            rw_remember(walk, PYTHON_NOTE, state->thread);
        state->has_matched = true;
        state->has_shown = state->interpreter = 0;
        state->phase = PYTHON_SHOW;
        rw_python_fold(walk);
        return ENDING_STEPPED;
    }
    bool is_the_only_state = (anchor || state->has_matched) && !state->has_subinterpreters;
    if (is_the_only_state || (state->has_searched && !state->interpreter))
        return rw_decline(walk);
    if (!state->has_searched)
        python_forget_thread(state);
    state->has_searched = true;
    state->phase = PYTHON_SEARCH;
    return ENDING_STEPPED;
}

RW_INLINE Ending python_show_one(Walk *walk) {
    PythonState *state = python_state(walk);
    uint64_t frame = state->frame;
    if (!frame)
        return ENDING_RUNTIME_LOST;
    state->frame = PYTHON_FIELD(walk, frame, frame_previous);
    if (python_marks_call(walk, frame))
        return ENDING_STEPPED;
    // Compilers reorder the stores that link and unlink a frame. In between, its link to its caller
    // is stale, or null where an entry frame must follow. The next step then truncates the stack.
    if (state->frame == frame || (!state->frame && python_layout(walk)->frame_owner)) {
        state->frame = 0;
        state->end = frame;
    }
    state->has_shown = true;
    return python_keep_frame(walk, frame);
}

RW_INLINE Ending python_show(Walk *walk) {
    PythonState *state = python_state(walk);
    if (state->frame != state->end)
        RW_TRY(python_show_one(walk));
    if (state->frame != state->end || rw_is_capturing(walk))
        return ENDING_STEPPED;
    python_pass_run(walk);
    return state->has_shown ? rw_replace(walk) : rw_decline(walk);
}

// Steps out of a trampoline, which has no unwind rules. Other generated code is declined.
RW_FUNCTION Ending rw_python_leave_generated(Walk *walk) {
    return walk ? python_leave_trampoline(walk) : ENDING_RUNTIME_LOST;
}

// A capture goes through every state of the thread. This finds the next, and reads all its fields.
RW_INLINE Ending python_capture_thread(Walk *walk) {
    PythonState *state = python_state(walk);
    if (!walk->cursor.runtime.steps)
        python_look_for_subinterpreters(walk);
    if (state->has_matched && !state->has_subinterpreters)
        return ENDING_WHOLE;
    if (!rw_python_search(walk))
        return ENDING_STEPPED;
    if (!state->interpreter)
        return ENDING_WHOLE;
    for (int offset = 0; offset <= PYTHON_MOST_STATE_SIZE; offset += LINE_SIZE)
        rw_guess(walk, state->thread, offset);
    state->has_matched = state->frame != 0;
    state->end = 0;
    return ENDING_STEPPED;
}

RW_INLINE Ending python_step(Walk *walk) {
    PythonState *state = python_state(walk);
    const RuntimeCursor *runtime = &walk->cursor.runtime;
    if (rw_unlikely(rw_is_capturing(walk))) {
        if (!state->frame)
            return python_capture_thread(walk);
        // These two fields decide where a run ends in 3.10. Showing a frame reads the others.
        PYTHON_READ(walk, state->frame, frame_state);
        PYTHON_READ(walk, state->frame, frame_depth);
    } else {
        if (!runtime->steps) {
            if (rw_is_in_generated_code(walk))
                return rw_python_leave_generated(walk);
            if (!runtime->frame_end)
                return rw_decline(walk);
            if (state->phase == PYTHON_START)
                rw_python_start(walk);
            state->has_searched = state->interpreter = 0;
            rw_python_begin_run(walk);
        }
        if (state->phase == PYTHON_MEASURE)
            return rw_python_measure(walk) ? python_match(walk) : ENDING_STEPPED;
        if (state->phase == PYTHON_SEARCH)
            return python_search(walk);
    }
    return python_show(walk);
}

RW_DEFINE_STEPS(python_step)
