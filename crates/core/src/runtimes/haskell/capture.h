// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Captures, for a snapshot, the Haskell threads that may be under its C frames.
#pragma once

#include "thread.h"

// As much of a thread (StgTSO) as the steps read, and of an InCall and a Task.
#define GHC_STRUCT_SIZE 144
// How many words of the stack are searched for the base register, which C code may have saved.
#define GHC_WORDS_SEARCHED 32
// The most InCalls that are followed.
#define GHC_CALLS_CAPTURED 4

RW_INLINE void ghc_capture_struct(Walk *walk, uint64_t address) {
    rw_guess(walk, address, 0);
    rw_guess(walk, address, GHC_STRUCT_SIZE / 2);
    rw_guess(walk, address, GHC_STRUCT_SIZE);
}

// Captures a thread, its label and its chunks of stack, as many as there is room for.
RW_FUNCTION int rw_ghc_capture_thread(Walk *walk, uint64_t thread) {
    if (!walk || !thread)
        return 0;
    ghc_capture_struct(walk, thread);
    // The fields around `cap` are at either of two offsets.
    for (uint64_t cap = GHC_THREAD_CAP; cap <= GHC_THREAD_CAP + 8; cap += 8) {
        uint64_t label = rw_guess(walk, thread, cap + GHC_LABEL_FROM_CAP);
        if (!ghc_may_be_native(label))
            ghc_capture_struct(walk, label);
    }
    uint64_t chunk = rw_guess(walk, thread, GHC_THREAD_STACK);
    for (int count = 0; count < CAPTURED_RANGES && chunk; count++) {
        uint64_t size = GHC_STACK_DATA + 8ull * (uint32_t)rw_guess(walk, chunk, GHC_STACK_WORDS);
        if (size == GHC_STACK_DATA || !rw_capture_range(walk, chunk, size))
            break;
        // A chunk ends in an underflow frame, which points to the next, or in a stop frame of one
        // word, which points to code.
        chunk = rw_guess(walk, chunk, size - 8);
        if (ghc_may_be_native(chunk))
            break;
    }
    return 0;
}

// Returns the thread that is running with this register table, which may be none.
RW_INLINE uint64_t ghc_capture_running(Walk *walk, uint64_t base) {
    uint64_t thread = rw_guess(walk, base, GHC_CURRENT_THREAD);
    return ghc_may_be_native(thread) ? 0 : thread;
}

// The same, for an OS thread that has not been sampled in Haskell yet, and so has no notes.
RW_FUNCTION uint64_t rw_ghc_running_from_stack(Walk *walk) {
    for (uint64_t word = 0; walk && word < GHC_WORDS_SEARCHED; word++) {
        uint64_t base = rw_guess(walk, walk->cursor.registers[REGISTER_SP], 8 * word);
        uint64_t thread = ghc_may_be_native(base) ? ghc_capture_running(walk, base) : 0;
        uint64_t capability = base - GHC_TABLE_IN_CAPABILITY;
        if (thread && (rw_guess(walk, thread, GHC_THREAD_CAP) == capability ||
                       rw_guess(walk, thread, GHC_THREAD_CAP + 8) == capability))
            return thread;
    }
    return 0;
}

// The first step captures the running thread, and each later one the thread of an InCall.
RW_INLINE Ending ghc_capture(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    if (!walk->cursor.runtime.steps) {
        uint64_t noted = rw_recall(walk, GHC_NOTED_BASE);
        uint64_t running = ghc_capture_running(walk, rw_register_or_zero(walk, GHC_BASE));
        if (!running)
            running = noted ? ghc_capture_running(walk, noted) : rw_ghc_running_from_stack(walk);
        rw_ghc_capture_thread(walk, running);
        uint64_t task = rw_recall(walk, GHC_NOTED_TASK);
        state->call = task ? rw_ghc_call_of(walk, task) : rw_ghc_innermost_call(walk);
        // A bound thread leads to its Task too.
        for (uint64_t cap = GHC_THREAD_CAP; cap <= GHC_THREAD_CAP + 8; cap += 8) {
            uint64_t bound = rw_guess(walk, running, cap + GHC_BOUND_FROM_CAP);
            state->call = rw_ghc_call_of(walk, rw_guess(walk, bound, GHC_CALL_TASK)) ?: state->call;
        }
        return ENDING_STEPPED;
    }
    if (!state->call || walk->cursor.runtime.steps > GHC_CALLS_CAPTURED)
        return ENDING_WHOLE;
    ghc_capture_struct(walk, state->call);
    rw_ghc_capture_thread(walk, rw_guess(walk, state->call, GHC_CALL_SUSPENDED));
    state->call = rw_guess(walk, state->call, GHC_CALL_OUTER);
    return ENDING_STEPPED;
}

// Notes what a capture needs to find this OS thread's Haskell threads from C code.
RW_INLINE void ghc_note_thread(Walk *walk) {
    uint64_t call = ghc_state(walk)->call;
    if (rw_is_leaf(walk))
        rw_remember(walk, GHC_NOTED_BASE, rw_register_or_zero(walk, GHC_BASE));
    if (!call && !rw_recall(walk, GHC_NOTED_TASK))
        call = rw_ghc_innermost_call(walk);
    if (call)
        rw_remember(walk, GHC_NOTED_TASK, rw_guess(walk, call, GHC_CALL_TASK));
}
