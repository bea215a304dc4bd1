// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the Haskell thread that a native frame belongs to. The layouts hold from GHC 8.10 to 9.10.
#pragma once

#include "stg_run.h"

// In the register table, which the base register points to, and which lies this far into a
// Capability.
#define GHC_CURRENT_THREAD 872
#define GHC_TABLE_IN_CAPABILITY 24
// In a thread (StgTSO). GHC 9.10 moved `cap` by a word, and with it the fields around it.
#define GHC_THREAD_STACK 24
#define GHC_THREAD_CAP 72
#define GHC_ID_FROM_CAP (-24)
#define GHC_BOUND_FROM_CAP (-8)
#define GHC_LABEL_FROM_CAP 16
// In a chunk of stack (StgStack).
#define GHC_STACK_WORDS 8
#define GHC_STACK_SP 16
#define GHC_STACK_DATA 24
// In an InCall, of which an OS thread (a Task) has one for each scheduler loop on its C stack.
#define GHC_CALL_THREAD 0
#define GHC_CALL_SUSPENDED 8
#define GHC_CALL_CAPABILITY 16
#define GHC_CALL_TASK 40
#define GHC_CALL_OUTER 48

// The thread's notes, for captures: its Task, and the register table that it last ran with.
enum { GHC_NOTED_TASK, GHC_NOTED_BASE };

// GHC's state during a walk.
struct ghc_state {
    uint8_t phase;
    // How many frames have been checked from `sp`, and how many update frames in a row had no thunk
    // that could be identified.
    uint8_t checked, unnamed_updates;
    // Whether the C frames under StgRun called this Haskell thread, so the walk goes on into them.
    bool is_called;
    // Whether the sample is in a scheduler that a callback started, for example collecting garbage.
    bool in_scheduler;
    // Whether the last step kept a run of frames.
    bool ran;
    // How far above `run_return` the scheduler's stack pointer lies.
    uint16_t run_top;
    // A bit for each word above `top` at which a checked frame starts.
    uint64_t slots;
    // The stack pointer as it was found, the frame to keep next, and the frame to check next.
    uint64_t top, sp, ahead;
    uint64_t thread;
    // Where StgRun's return address is.
    uint64_t run_return;
    // The InCall of that StgRun, or 0 if it is not known yet.
    uint64_t call;
};

#define ghc_state(walk) rw_state_as(struct ghc_state, walk)

// False for small numbers and for the terabyte that GHC reserves for its heap. It saves reads.
RW_INLINE bool ghc_may_be_native(uint64_t word) {
    return word >= 0x10000 && word - 0x4200000000 >= 1ull << 40;
}

// Sets run_return to `slot`, if the `pc` in it follows a call of StgRun.
RW_FUNCTION Ending rw_ghc_check_run(Walk *walk, uint64_t slot, uint64_t pc) {
    uint64_t call = 0, code = 0;
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_peek(walk, &call, pc - 8));
    uint64_t callee = ghc_direct_callee(call, pc);
    if (!callee)
        return ENDING_STEPPED;
    ghc_state(walk)->ahead = callee;
    RW_TRY(rw_peek(walk, &code, ghc_state(walk)->ahead));
    ghc_state(walk)->run_top = rw_ghc_run_top(walk, ghc_state(walk)->ahead, code);
    if (ghc_state(walk)->run_top)
        ghc_state(walk)->run_return = slot;
    return ENDING_STEPPED;
}

// Sets run_return, or leaves it 0 if StgRun did not enter this code, which is then not Haskell.
RW_INLINE Ending ghc_find_run(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    uint64_t slot = walk->cursor.registers[REGISTER_SP] + GHC_RUN_RETURN, place = 0;
    state->run_return = 0;
    for (int word = 0; word <= GHC_RUN_SLACK / 8 && !state->run_return; word++, slot += 8) {
        uint64_t pc = state->ahead = rw_unsigned(walk, rw_guess(walk, slot, 0));
        if (!ghc_may_be_native(pc) || !rw_ghc_check_run(walk, slot, pc))
            continue;
        // The read failed. If the address is in a code mapping, report that, so that the walk can
        // wait for the page. Other words on the stack may point anywhere.
        Ending ending = rw_place(walk, &place, state->ahead);
        if (ending != ENDING_OUTSIDE_CODE)
            return ending ?: rw_ghc_check_run(walk, slot, pc);
    }
    return ENDING_STEPPED;
}

// The innermost InCall of `task`, if that is this OS thread's Task. Else 0. The field's offset
// depends on how the runtime was built, so each is tried.
RW_FUNCTION uint64_t rw_ghc_call_of(Walk *walk, uint64_t task) {
    if (!walk || task & 7 || !ghc_may_be_native(task))
        return 0;
    // With -threaded, a Task starts with its pthread_t, which shows whether it is this thread's.
    bool is_threaded = rw_is_own_pthread(&walk->cursor, rw_guess(walk, task, 0));
    for (uint64_t build = 0; build < 3 && (!build || is_threaded); build++) {
        uint64_t call = rw_guess(walk, task, build ? 112 + 8 * build : 8);
        if (ghc_may_be_native(call) && rw_guess(walk, call, GHC_CALL_TASK) == task)
            return call;
    }
    return 0;
}

// During a safe foreign call, the Task is in one of two registers. Otherwise it is looked for in
// the registers that StgRun saved, and in the scheduler's frame.
RW_FUNCTION uint64_t rw_ghc_innermost_call(Walk *walk) {
    if (!walk)
        return 0;
    uint64_t call = rw_ghc_call_of(walk, rw_register_or_zero(walk, GHC_TASK_REGISTER))
                        ?: rw_ghc_call_of(walk, rw_register_or_zero(walk, GHC_OTHER_TASK_REGISTER));
    for (int64_t word = -GHC_RUN_SAVED; word <= GHC_SCHEDULER_WORDS && !call; word++)
        call = rw_ghc_call_of(walk, rw_guess(walk, ghc_state(walk)->run_return, 8 * word));
    return call;
}

// The end of the thread's newest chunk of stack, if `sp` lies in that. Else 0.
RW_FUNCTION uint64_t rw_ghc_chunk_end(Walk *walk, uint64_t thread, uint64_t sp) {
    if (!walk)
        return 0;
    uint64_t stack = rw_guess(walk, thread, GHC_THREAD_STACK);
    uint64_t size = 8ull * (uint32_t)rw_guess(walk, stack, GHC_STACK_WORDS);
    return sp - stack - GHC_STACK_DATA < size ? stack + GHC_STACK_DATA + size : 0;
}

RW_INLINE uint64_t ghc_current_thread(Walk *walk) {
    return rw_guess(walk, rw_register_or_zero(walk, GHC_BASE), GHC_CURRENT_THREAD);
}

// Takes the capability's current thread, if the Haskell stack pointer lies in its stack.
RW_INLINE bool ghc_take_running(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    state->thread = ghc_current_thread(walk);
    state->top = rw_register_or_zero(walk, GHC_SP);
    return rw_ghc_chunk_end(walk, state->thread, state->top);
}

// A callback's stub has an InCall with no thread just before and after it runs Haskell code. No
// StgRun belongs to such an InCall, so it is skipped.
RW_FUNCTION uint64_t rw_ghc_past_stub(Walk *walk, uint64_t call) {
    uint64_t outer = rw_guess(walk, call, GHC_CALL_OUTER);
    return outer && !rw_guess(walk, call, GHC_CALL_THREAD) ? outer : call;
}

// Sets `thread` and `top` for a frame that may be in a safe foreign call, or else sets
// `in_scheduler`. During such a call the Haskell stack pointer is stale, and the capability may be
// running another thread.
RW_INLINE Ending ghc_find_thread(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    if (!state->call)
        state->call = rw_ghc_past_stub(walk, rw_ghc_innermost_call(walk));
    state->thread = rw_guess(walk, state->call, GHC_CALL_SUSPENDED);
    if (!state->thread) {
        if (ghc_take_running(walk))
            return ENDING_STEPPED;
        state->in_scheduler = !rw_is_leaf(walk) && rw_guess(walk, state->call, GHC_CALL_OUTER);
        if (state->in_scheduler)
            return ENDING_STEPPED;
    }
    if (!state->call || !state->thread)
        return ENDING_RUNTIME_LOST;
    uint64_t stack = 0;
    RW_TRY(rw_peek(walk, &stack, state->thread + GHC_THREAD_STACK));
    return rw_peek(walk, &state->top, stack + GHC_STACK_SP);
}
