// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Puts CPython's frames in the place of each call of its evaluation function.
//
// A run of Python frames replaces a native frame only if its anchor (see python_code.h) lies inside
// that frame. That keeps the order right, and a call with no Python frames at the moment stays
// native.
#pragma once

#include "python_code.h"

enum { PYTHON_START, PYTHON_MEASURE, PYTHON_SEARCH, PYTHON_SHOW };

// Values of `f_state` in 3.10.
enum { PYTHON_SUSPENDED = -1, PYTHON_EXECUTING = 0, PYTHON_UNWINDING = 2 };

#define PYTHON_LINKS_AT_ONCE 16
#define PYTHON_MOST_BETWEEN 24
#define PYTHON_MOST_STATE_SIZE 512

// Caches a thread's PyThreadState, to save later walks the search. It is checked before use.
struct python_thread {
    uint32_t task, space;
    uint64_t state, load_bias, descriptor;
};

// User space gives it PYTHON_THREADS entries, if Python is wanted.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, struct python_thread);
} rw_python_threads SEC(".maps");

RW_INLINE struct python_thread *python_thread_entry(uint32_t task) {
    uint32_t index = task % PYTHON_THREADS;
    return bpf_map_lookup_elem(&rw_python_threads, &index);
}

RW_INLINE struct python_thread *python_known_thread(uint32_t task, uint32_t space) {
    struct python_thread *known = python_thread_entry(task);
    return known && known->task == task && known->space == space ? known : NULL;
}

RW_INLINE void python_remember_thread(Walk *walk) {
    uint32_t task = bpf_get_current_pid_tgid();
    struct python_thread *entry = python_thread_entry(task);
    PythonState *state = python_state(walk);
    const RuntimeCursor *runtime = &walk->cursor.runtime;
    if (entry)
        *entry = (struct python_thread){task, state->space, state->thread, runtime->load_bias,
                                        runtime->descriptor};
}

RW_FUNCTION uint32_t rw_python_space(void) {
    return RW_READ(mm_struct, rw_number((uint64_t)bpf_get_current_task_btf()->mm), context.ctx_id);
}

RW_INLINE bool python_is_leaf(Walk *walk) {
    return walk->cursor.flags & CURSOR_AT_INSTRUCTION && !python_state(walk)->is_ahead;
}

RW_INLINE bool python_in_prologue(Walk *walk) {
    uint64_t start = walk->cursor.runtime.load_bias + python_layout(walk)->evaluator;
    return python_is_leaf(walk) &&
           walk->cursor.registers[REGISTER_PC] - start < python_layout(walk)->prologue_size;
}

RW_INLINE bool python_is_here(Walk *walk, uint64_t address) {
    return address >= walk->cursor.registers[REGISTER_SP] &&
           address < walk->cursor.runtime.frame_end;
}

RW_INLINE uint64_t python_first_interpreter(Walk *walk) {
    uint64_t runtime = walk->cursor.runtime.load_bias + python_layout(walk)->runtime;
    return PYTHON_READ(walk, runtime, runtime_interpreters);
}

// A thread can have several states only if there are subinterpreters. A failed read counts as one,
// since it may be an interpreter that is being freed.
RW_INLINE void python_look_for_subinterpreters(Walk *walk) {
    PythonState *state = python_state(walk);
    uint64_t first = python_first_interpreter(walk);
    uint64_t second = first ? PYTHON_READ(walk, first, interpreter_next) : 0;
    state->has_subinterpreters = second || state->failure;
    state->failure = 0;
}

// Starts on the next run. 3.10 links a `cframe` and its frame in separate stores, and unlinks them
// likewise. If the thread stopped in between, this skips whichever of the two is linked.
RW_FUNCTION int rw_python_begin_run(Walk *walk) {
    if (!walk)
        return 0;
    PythonState *state = python_state(walk);
    if (python_layout(walk)->frame_state && state->anchor && python_is_leaf(walk)) {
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
    return 0;
}

// Takes this thread state's frames, if it is the current thread's.
RW_INLINE bool python_try_thread(Walk *walk, uint64_t thread) {
    PythonState *state = python_state(walk);
    PythonOffsets *layout = python_layout(walk);
    // Both glibc and musl give the thread pointer as pthread_self().
    if (!thread || PYTHON_READ(walk, thread, thread_id) != rw_thread_pointer())
        return false;
    state->thread = thread;
    state->anchor = layout->thread_cframe ? PYTHON_READ(walk, thread, thread_cframe) : 0;
    state->frame = layout->thread_frame ? PYTHON_READ(walk, thread, thread_frame)
                   : state->anchor      ? PYTHON_READ(walk, state->anchor, cframe_frame)
                                        : 0;
    return true;
}

RW_INLINE void python_forget_thread(PythonState *state) {
    state->frame = state->anchor = state->thread = state->interpreter = 0;
}

RW_FUNCTION int rw_python_start(Walk *walk) {
    if (!walk)
        return 0;
    PythonState *state = python_state(walk);
    state->space = rw_python_space();
    state->nonce = bpf_get_prandom_u32();
    python_look_for_subinterpreters(walk);
    struct python_thread *known = python_known_thread(bpf_get_current_pid_tgid(), state->space);
    // The state that was found before may have been freed since.
    if (known && (!python_try_thread(walk, known->state) || state->failure)) {
        python_forget_thread(state);
        state->failure = 0;
    }
    return 0;
}

// Returns the walk to the native unwinder: this native frame has no Python frames or, after
// rw_python_go_ahead, all have been recorded.
RW_INLINE Ending python_give_back(Walk *walk) {
    PythonState *state = python_state(walk);
    RW_TRY(state->failure);
    if (!state->is_ahead)
        return rw_decline(walk);
    if (state->has_matched && !state->has_subinterpreters)
        walk->cursor.runtime.met |= RUNTIME_IS_AHEAD;
    state->failure = state->is_ahead = false;
    walk->cursor.flags &= ~CURSOR_IN_RUNTIME;
    return ENDING_STEPPED;
}

RW_INLINE Ending python_search(Walk *walk) {
    PythonState *state = python_state(walk);
    for (int count = 0; count < PYTHON_LINKS_AT_ONCE; count++) {
        if (state->thread)
            state->thread = PYTHON_READ(walk, state->thread, thread_next);
        if (!state->thread) {
            state->interpreter = state->interpreter
                                     ? PYTHON_READ(walk, state->interpreter, interpreter_next)
                                     : python_first_interpreter(walk);
            if (!state->interpreter) {
                python_forget_thread(state);
                return python_give_back(walk);
            }
            state->thread = PYTHON_READ(walk, state->interpreter, interpreter_threads);
        }
        if (python_try_thread(walk, state->thread))
            return rw_python_begin_run(walk) ? ENDING_RUNTIME_LOST : state->failure;
    }
    return state->failure;
}

RW_INLINE bool python_marks_call(Walk *walk, uint64_t frame) {
    return python_layout(walk)->frame_owner &&
           (uint8_t)PYTHON_READ(walk, frame, frame_owner) >= PYTHON_OWNED_BY_C;
}

// In 3.10 a run is one frame, after any suspended generators that `throw` has linked in.
RW_INLINE bool python_ends_run(Walk *walk, uint64_t frame) {
    if (!python_layout(walk)->thread_cframe)
        return python_is_here(walk, frame) || python_marks_call(walk, frame);
    if (python_is_leaf(walk) || (int32_t)PYTHON_READ(walk, frame, frame_depth) <= 0)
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
        state->end = PYTHON_READ(walk, frame, frame_previous);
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
        state->anchor = rw_read_window(walk, &outer, link) ? outer : rw_python_word(walk, link);
    state->phase = PYTHON_MEASURE;
}

// In a recursion through C, and in any recursion in 3.10, the same native frames repeat between
// Python frames. A repeat is replaced by PYTHON_FRAME_DITTO, so that more Python frames fit.
RW_FUNCTION int rw_python_fold(Walk *walk) {
    if (!walk)
        return 0;
    const uint64_t python_frame = FRAME_ITEM | (uint64_t)RUNTIME_PYTHON << ITEM_RUNTIME_SHIFT;
    PythonState *state = python_state(walk);
    uint64_t hash = 0;
    for (uint64_t between = 0; between < PYTHON_MOST_BETWEEN; between++) {
        uint64_t index = *(volatile uint32_t *)&walk->cursor.frame_count - 1ull - between;
        RW_OPAQUE(index);
        if (index >= EXACT_FRAMES)
            break;
        uint64_t frame = walk->frames[index];
        if ((frame & (FRAME_ANONYMOUS | FRAME_ITEM)) != FRAME_ITEM) {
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
    RW_TRY(state->failure);
    uint64_t anchor = state->anchor;
    bool is_here = python_is_here(walk, anchor);
    if (anchor &&
        (anchor < walk->cursor.registers[REGISTER_SP] || (is_here && python_in_prologue(walk)))) {
        python_pass_run(walk);
        return state->failure;
    }
    if (anchor && (is_here || state->is_ahead)) {
        if (python_lacks_callers(walk))
            return ENDING_RUNTIME_LOST;
        RW_TRY(state->failure);
        if (!state->has_matched)
            python_remember_thread(walk);
        state->has_matched = true;
        state->has_shown = state->interpreter = 0;
        state->phase = PYTHON_SHOW;
        if (!state->is_ahead)
            rw_python_fold(walk);
        return ENDING_STEPPED;
    }
    bool is_the_only_state = (anchor || state->has_matched) && !state->has_subinterpreters;
    if (is_the_only_state || (state->is_ahead && state->has_matched) ||
        (state->has_searched && !state->interpreter))
        return python_give_back(walk);
    if (!state->has_searched)
        python_forget_thread(state);
    state->has_searched = true;
    state->phase = PYTHON_SEARCH;
    return state->failure;
}

// Steps out of the native frame without keeping it.
RW_INLINE Ending python_leave(Walk *walk) {
    if (!python_state(walk)->has_shown)
        return rw_decline(walk);
    uint64_t frame = 0;
    RW_TRY(rw_place(walk, &frame, walk->cursor.registers[REGISTER_PC] - !python_is_leaf(walk)));
    CachedRule *entry = rw_cache_pair(walk, frame);
    if (entry[1].frame == frame)
        entry++;
    else if (entry->frame != frame)
        RW_TRY(rw_fill_cache(walk, frame));
    return rw_leave_frame(walk, &entry->rule);
}

RW_INLINE Ending python_show_one(Walk *walk) {
    PythonState *state = python_state(walk);
    uint64_t frame = state->frame;
    if (!frame)
        return ENDING_RUNTIME_LOST;
    state->frame = PYTHON_READ(walk, frame, frame_previous);
    if (python_marks_call(walk, frame))
        return state->failure;
    // Compilers reorder the stores that link and unlink a frame. In between, its link to its caller
    // is stale, or null where an entry frame must follow. The next step then truncates the stack.
    if (state->frame == frame || (!state->frame && python_layout(walk)->frame_owner)) {
        state->frame = 0;
        state->end = frame;
    }
    state->has_shown = true;
    return python_keep_frame(walk, frame, state->is_ahead ? PYTHON_FRAME_AHEAD : PYTHON_FRAME);
}

RW_INLINE Ending python_show(Walk *walk) {
    PythonState *state = python_state(walk);
    if (state->frame != state->end)
        RW_TRY(python_show_one(walk));
    if (state->frame != state->end)
        return ENDING_STEPPED;
    python_pass_run(walk);
    RW_TRY(state->failure);
    return state->is_ahead ? rw_keep_value(walk, PYTHON_END_AHEAD, 0) : python_leave(walk);
}

RW_FUNCTION Ending rw_python_step(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    PythonState *state = python_state(walk);
    const RuntimeCursor *runtime = &walk->cursor.runtime;
    if (!runtime->steps) {
        if (!state->is_ahead && (runtime->met & RUNTIME_IS_AHEAD || !runtime->frame_end))
            return rw_decline(walk);
        if (state->was_ahead && !state->is_ahead)
            return ENDING_RUNTIME_UNREADY;
        if (state->phase == PYTHON_START)
            rw_python_start(walk);
        state->has_searched = state->interpreter = 0;
        rw_python_begin_run(walk);
    }
    switch (state->phase) {
    case PYTHON_SHOW:
        return python_show(walk);
    case PYTHON_MEASURE:
        return rw_python_measure(walk) ? python_match(walk) : state->failure;
    default:
        return python_search(walk);
    }
}

// Called when the native walk needs a snapshot, which will not hold Python's frames. If the process
// is known to run Python, its remaining frames are recorded first. Returns whether that has begun.
RW_FUNCTION int rw_python_go_ahead(Walk *walk) {
    if (!walk)
        return false;
    RuntimeCursor *runtime = &walk->cursor.runtime;
    PythonState *state = python_state(walk);
    if (!runtime->met) {
        uint64_t ids = bpf_get_current_pid_tgid();
        uint32_t space = rw_python_space();
        struct python_thread *known = python_known_thread(ids, space);
        known = known ?: python_known_thread(ids >> 32, space);
        if (!known)
            return false;
        *runtime = (RuntimeCursor){.met = 1u << RUNTIME_PYTHON,
                                   .number = RUNTIME_PYTHON,
                                   .descriptor = known->descriptor,
                                   .load_bias = known->load_bias};
        walk->room.lines_read = 0;
    } else if (runtime->number != RUNTIME_PYTHON || state->was_ahead) {
        return false;
    }
    runtime->steps = runtime->frame_end = 0;
    state->is_ahead = state->was_ahead = true;
    walk->cursor.flags |= CURSOR_IN_RUNTIME;
    return true;
}

// Stubs, called unless Python is wanted, so that nothing above is loaded. See `switches.rs`.
__weak RW_FUNCTION Ending rw_python_step__off(Walk *walk) { return ENDING_RUNTIME_UNREADY; }
__weak RW_FUNCTION int rw_python_go_ahead__off(Walk *walk) { return false; }
