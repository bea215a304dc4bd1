// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the Haskell thread that a native frame belongs to. The layouts hold from GHC 8.10 to 9.10.
#pragma once

#include "../locator.h"

// In the register table, which r13 points to, and which lies this far into a Capability.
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

// StgRun (rts/StgCRun.c) enters Haskell code from C. Its return address is this far above the rsp
// of Haskell code, just above six saved registers.
#define GHC_RUN_RETURN 16432
#define GHC_RUN_SAVED 6
// The scheduler's own frame, above that address, has no more words than this.
#define GHC_SCHEDULER_WORDS 24
// Haskell code lowers rsp by at most this much, for the arguments of a C call.
#define GHC_RUN_SLACK 128
// StgRun's first bytes: sub $0x30,%rsp; mov %rsp,%rax; and a prefix.
#define GHC_RUN_CODE 0x48e0894830ec8348

enum { GHC_RBX = 3, GHC_SP = 6, GHC_BASE = 13, GHC_R14 = 14 };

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
_Static_assert(sizeof(struct ghc_state) <= sizeof(((Walk *)0)->cursor.runtime.state), "");

RW_INLINE struct ghc_state *ghc_state(Walk *walk) { return (void *)walk->cursor.runtime.state; }

// False for small numbers and for the terabyte that GHC reserves for its heap. It saves reads.
RW_INLINE bool ghc_may_be_native(uint64_t word) {
    return word >= 0x10000 && word - 0x4200000000 >= 1ull << 40;
}

// Reads the word at `base` + `offset`, which may be no valid address. Returns 0 on failure.
RW_FUNCTION uint64_t rw_ghc_guess(Walk *walk, uint64_t base, uint64_t offset) {
    uint64_t word = 0;
    return !walk || !base || rw_peek(walk, &word, base + offset) ? 0 : word;
}

RW_FUNCTION uint64_t rw_ghc_register(Walk *walk, uint64_t number) {
    uint64_t value = 0;
    return !walk || rw_register(walk, &value, number) ? 0 : value;
}

// Sets run_return to `slot`, if the `pc` in it follows a call of StgRun.
RW_FUNCTION Ending rw_ghc_check_run(Walk *walk, uint64_t slot, uint64_t pc) {
    uint64_t call = 0, code = 0;
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_peek(walk, &call, pc - 8));
    if ((uint8_t)(call >> 24) != 0xe8)
        return ENDING_STEPPED;
    ghc_state(walk)->ahead = pc + ((int64_t)call >> 32);
    RW_TRY(rw_peek(walk, &code, ghc_state(walk)->ahead));
    if (code == GHC_RUN_CODE)
        ghc_state(walk)->run_return = slot;
    return ENDING_STEPPED;
}

// Sets run_return, or leaves it 0 if StgRun did not enter this code, which is then not Haskell.
RW_INLINE Ending ghc_find_run(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    uint64_t slot = walk->cursor.registers[REGISTER_SP] + GHC_RUN_RETURN, place = 0;
    state->run_return = 0;
    for (int word = 0; word <= GHC_RUN_SLACK / 8 && !state->run_return; word++, slot += 8) {
        uint64_t pc = state->ahead = rw_ghc_guess(walk, slot, 0);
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
    bool is_threaded = rw_ghc_guess(walk, task, 0) == rw_thread_pointer();
    for (uint64_t build = 0; build < 3 && (!build || is_threaded); build++) {
        uint64_t call = rw_ghc_guess(walk, task, build ? 112 + 8 * build : 8);
        if (ghc_may_be_native(call) && rw_ghc_guess(walk, call, GHC_CALL_TASK) == task)
            return call;
    }
    return 0;
}

// During a safe foreign call, the Task is in rbx or r14. Otherwise it is looked for in the
// registers that StgRun saved, and in the scheduler's frame.
RW_INLINE uint64_t ghc_innermost_call(Walk *walk) {
    uint64_t call = rw_ghc_call_of(walk, rw_ghc_register(walk, GHC_RBX))
                        ?: rw_ghc_call_of(walk, rw_ghc_register(walk, GHC_R14));
    for (int64_t word = -GHC_RUN_SAVED; word <= GHC_SCHEDULER_WORDS && !call; word++)
        call = rw_ghc_call_of(walk, rw_ghc_guess(walk, ghc_state(walk)->run_return, 8 * word));
    return call;
}

// The end of the thread's newest chunk of stack, if `sp` lies in that. Else 0.
RW_FUNCTION uint64_t rw_ghc_chunk_end(Walk *walk, uint64_t thread, uint64_t sp) {
    if (!walk)
        return 0;
    uint64_t stack = rw_ghc_guess(walk, thread, GHC_THREAD_STACK);
    uint64_t size = 8ull * (uint32_t)rw_ghc_guess(walk, stack, GHC_STACK_WORDS);
    return sp - stack - GHC_STACK_DATA < size ? stack + GHC_STACK_DATA + size : 0;
}

RW_INLINE uint64_t ghc_current_thread(Walk *walk) {
    return rw_ghc_guess(walk, rw_ghc_register(walk, GHC_BASE), GHC_CURRENT_THREAD);
}

// Takes the capability's current thread, if rbp points into its stack.
RW_INLINE bool ghc_take_running(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    state->thread = ghc_current_thread(walk);
    state->top = rw_ghc_register(walk, GHC_SP);
    return rw_ghc_chunk_end(walk, state->thread, state->top);
}

// A callback's stub has an InCall with no thread just before and after it runs Haskell code. No
// StgRun belongs to such an InCall, so it is skipped.
RW_FUNCTION uint64_t rw_ghc_past_stub(Walk *walk, uint64_t call) {
    uint64_t outer = rw_ghc_guess(walk, call, GHC_CALL_OUTER);
    return outer && !rw_ghc_guess(walk, call, GHC_CALL_THREAD) ? outer : call;
}

// Sets `thread` and `top` for a frame that may be in a safe foreign call, or else sets
// `in_scheduler`. During such a call rbp is stale, and the capability may be running another
// thread.
RW_INLINE Ending ghc_find_thread(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    if (!state->call)
        state->call = rw_ghc_past_stub(walk, ghc_innermost_call(walk));
    state->thread = rw_ghc_guess(walk, state->call, GHC_CALL_SUSPENDED);
    if (!state->thread) {
        if (ghc_take_running(walk))
            return ENDING_STEPPED;
        state->in_scheduler = !(walk->cursor.flags & CURSOR_AT_INSTRUCTION) &&
                              rw_ghc_guess(walk, state->call, GHC_CALL_OUTER);
        if (state->in_scheduler)
            return ENDING_STEPPED;
    }
    if (!state->call || !state->thread)
        return ENDING_RUNTIME_LOST;
    uint64_t stack = 0;
    RW_TRY(rw_peek(walk, &stack, state->thread + GHC_THREAD_STACK));
    return rw_peek(walk, &state->top, stack + GHC_STACK_SP);
}
