// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the current thread's PyThreadState.
#pragma once

#include "code.h"

#define PYTHON_LINKS_AT_ONCE 16
// The thread's note is its PyThreadState, which saves later walks the search.
#define PYTHON_NOTE 0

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
    state->has_subinterpreters = second || walk->room.failure;
    walk->room.failure = 0;
}

// Takes this thread state's frames, if it is the current thread's.
RW_INLINE bool python_try_thread(Walk *walk, uint64_t thread) {
    PythonState *state = python_state(walk);
    PythonOffsets *layout = python_layout(walk);
#ifndef __bpf__
    if (thread && !walk->cursor.thread_pointer)
        rw_fail(walk, ENDING_LOST_REGISTER);
#endif
    if (!thread || !rw_is_own_pthread(&walk->cursor, PYTHON_READ(walk, thread, thread_id)))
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
    python_look_for_subinterpreters(walk);
    // The state that was found before may have been freed since.
    if (!python_try_thread(walk, rw_recall(walk, PYTHON_NOTE)) || walk->room.failure) {
        python_forget_thread(state);
        walk->room.failure = 0;
    }
    return 0;
}

// Goes on to the current thread's next state. Returns whether that is done: `interpreter` is then 0
// if there is none.
RW_FUNCTION int rw_python_search(Walk *walk) {
    if (!walk)
        return true;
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
                return true;
            }
            state->thread = PYTHON_READ(walk, state->interpreter, interpreter_threads);
        }
        if (python_try_thread(walk, state->thread))
            return true;
    }
    return false;
}
