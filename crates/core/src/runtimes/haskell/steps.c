// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks the stack of a Haskell thread, which lies on GHC's heap.
//
// Between calls, the words at the stack pointer may be stale, or belong to the running procedure.
// So the walk starts at the first word that begins a chain of several valid frames, and reports
// their positions. User space decodes the procedure's code, and drops the frames that are not
// callers.

#include "capture.h"

// The tags that user space knows, in mod.rs.
enum { GHC_TAG_RUNNING, GHC_TAG_SLOTS, GHC_TAG_THREAD_ID, GHC_TAG_THREAD_LABEL };

enum { GHC_FIND, GHC_BEGIN, GHC_SCAN, GHC_WALK, GHC_LEAVE };

// From GHC's ClosureTypes.h.
enum {
    GHC_FIRST_THUNK = 15,
    GHC_LAST_THUNK = 21,
    GHC_RET_BCO = 29,
    GHC_RET_SMALL = 30,
    GHC_RET_BIG = 31,
    GHC_RET_FUN = 32,
    GHC_UPDATE_FRAME = 33,
    GHC_CATCH_FRAME = 34,
    GHC_UNDERFLOW_FRAME = 35,
    GHC_STOP_FRAME = 36,
    GHC_ARR_WORDS = 42,
    GHC_FIRST_STM_FRAME = 55,
    GHC_LAST_STM_FRAME = 57,
    GHC_ANN_FRAME = 65,
};

#define GHC_BCO_BITMAP 40
#define GHC_FRAMES_CHECKED 4
#define GHC_RUN_OF_FRAMES 64
#define GHC_SCAN_WORDS 256
#define GHC_SLOT_BITS 52
#define GHC_LABEL_LIMIT 127
// Garbage collection overwrites the thunks under evaluation. After this many overwritten ones in a
// row, the older ones are taken to be overwritten too.
#define GHC_UNNAMED_UPDATES 3
// After this many steps (some 15,000 frames), stack chunks inside a recursion are skipped.
#define GHC_STEPS_IN_FULL 256

// A code address, with what its info table says.
struct ghc_code {
    uint64_t place;
    uint32_t type;
    // The size of its frame, or 0 if it is no return point.
    uint32_t words;
};

RW_INLINE bool ghc_is_frame(uint32_t type) {
    return (type >= GHC_RET_BCO && type <= GHC_STOP_FRAME) || type == GHC_ANN_FRAME ||
           (type >= GHC_FIRST_STM_FRAME && type <= GHC_LAST_STM_FRAME);
}

RW_FUNCTION Ending rw_ghc_read_table(Walk *walk, uint64_t address, uint64_t place) {
    uint64_t word = 0, words = 0;
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_peek(walk, &word, address - 8));
    uint32_t type = word;
    if (ghc_is_frame(type)) {
        RW_TRY(rw_peek(walk, &word, address - 16));
        if (type == GHC_RET_BIG)
            RW_TRY(rw_peek(walk, &word, address + (int32_t)word));
        words = 1 + (type == GHC_RET_BIG ? word : word & 63);
    }
    *rw_memo(walk, place) = (Memo){place, words << 32 | type};
    return ENDING_STEPPED;
}

// A word that is no address of code gets type 0.
RW_INLINE Ending ghc_read_code(Walk *walk, struct ghc_code *code, uint64_t address) {
    code->type = code->words = 0;
    if (rw_unlikely(address & 7 || !ghc_may_be_native(address)))
        return ENDING_STEPPED;
    Ending ending = rw_place(walk, &code->place, address);
    if (rw_unlikely(ending))
        return ending == ENDING_OUTSIDE_CODE ? ENDING_STEPPED : ending;
    // Anonymous code, which GHCi loads, differs between processes, so its cache entry is not used.
    Memo *memo = rw_memo(walk, code->place);
    if (rw_unlikely(memo->key != code->place || code->place & FRAME_ANONYMOUS))
        RW_TRY(rw_ghc_read_table(walk, address, code->place));
    code->type = memo->value;
    code->words = memo->value >> 32;
    return ENDING_STEPPED;
}

RW_INLINE Ending ghc_read_frame(Walk *walk, struct ghc_code *code, uint64_t sp) {
    uint64_t word = 0;
    RW_TRY(rw_read_ahead(walk, &word, sp));
    RW_TRY(ghc_read_code(walk, code, word));
    if (rw_likely(code->type != GHC_RET_FUN && code->type != GHC_RET_BCO))
        return ENDING_STEPPED;
    RW_TRY(rw_read_ahead(walk, &word, sp + 8));
    code->words = code->type == GHC_RET_FUN ? 3 + word : 2 + rw_guess(walk, word, GHC_BCO_BITMAP);
    return ENDING_STEPPED;
}

RW_INLINE Ending ghc_find(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    bool is_leaf = rw_is_leaf(walk);
    if (is_leaf && ghc_is_in_stub(walk))
        return rw_decline(walk);
    bool is_running = is_leaf && ghc_take_running(walk);
    RW_TRY(ghc_find_run(walk));
    // If a Haskell thread is running, StgRun's return address must be there, so its page may be
    // absent. Read it again, this time reporting a failure, so that the walk can be deferred.
    uint64_t far = walk->cursor.registers[REGISTER_SP] + GHC_RUN_RETURN, word = 0;
    if (!state->run_return && (is_running || ghc_take_running(walk))) {
        RW_TRY(rw_peek(walk, &word, far));
        RW_TRY(rw_peek(walk, &word, far + GHC_RUN_SLACK));
    }
    // In assembly called from Haskell, the stack pointer is at least two words lower. Native rules
    // handle that.
    uint64_t slack = state->run_return - far;
    if (!state->run_return || (is_leaf && !is_running && slack > 8))
        return rw_decline(walk);
    state->phase = is_running ? GHC_BEGIN : GHC_FIND;
    state->thread = is_running ? state->thread : 0;
    return ENDING_STEPPED;
}

RW_INLINE Ending ghc_choose_thread(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    if (!state->in_scheduler)
        RW_TRY(ghc_find_thread(walk));
    state->is_called = true;
    state->phase = state->in_scheduler ? GHC_LEAVE : GHC_BEGIN;
    return ENDING_STEPPED;
}

// Labels the sample, and gives the InCall that the thread is bound to, or 0.
RW_FUNCTION Ending rw_ghc_label(Walk *walk, uint64_t *bound) {
    if (!walk || !bound)
        return ENDING_RUNTIME_LOST;
    struct ghc_state *state = ghc_state(walk);
    uint64_t capability = rw_register_or_zero(walk, GHC_BASE) - GHC_TABLE_IN_CAPABILITY;
    uint64_t cap = state->thread + GHC_THREAD_CAP, word = 0;
    if (rw_guess(walk, state->call, GHC_CALL_SUSPENDED) == state->thread)
        capability = rw_guess(walk, state->call, GHC_CALL_CAPABILITY);
    RW_TRY(rw_peek(walk, &word, cap));
    if (word != capability)
        RW_TRY(rw_peek(walk, &word, cap += 8));
    if (word != capability)
        return ENDING_RUNTIME_LOST;

    RW_TRY(rw_label_value(walk, GHC_TAG_THREAD_ID, (uint32_t)rw_guess(walk, cap, GHC_ID_FROM_CAP)));
    // Before GHC 9.6 this offset holds another field, which fails the test for a byte array.
    uint64_t label = rw_guess(walk, cap, GHC_LABEL_FROM_CAP);
    if (!ghc_may_be_native(label) &&
        (uint32_t)rw_guess(walk, rw_guess(walk, label, 0), -8) == GHC_ARR_WORDS) {
        word = rw_guess(walk, label, 8);
        RW_TRY(rw_label_text(walk, GHC_TAG_THREAD_LABEL, label + 16,
                             word < GHC_LABEL_LIMIT ? word : GHC_LABEL_LIMIT));
    }
    *bound = rw_guess(walk, cap, GHC_BOUND_FROM_CAP);
    return ENDING_STEPPED;
}

// Records the running code as a frame, and decides whether the walk ends at this thread's root.
RW_INLINE Ending ghc_begin_thread(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    uint64_t bound = 0;
    RW_TRY(rw_ghc_label(walk, &bound));
    // Without -threaded, any thread runs under whichever scheduler loop is innermost.
    if (bound && !state->call)
        state->call = rw_ghc_call_of(walk, rw_guess(walk, bound, GHC_CALL_TASK));
    state->is_called = bound && bound == state->call;
    ghc_note_thread(walk);

    bool is_suspended =
        !rw_is_leaf(walk) && rw_guess(walk, state->call, GHC_CALL_SUSPENDED) == state->thread;
    RW_TRY(rw_keep_value(walk, GHC_TAG_RUNNING, is_suspended));
    RW_TRY(rw_keep(walk, walk->cursor.runtime.frame));
    state->sp = state->ahead = state->top;
    state->slots = state->checked = state->unnamed_updates = 0;
    state->phase = GHC_SCAN;
    return ENDING_STEPPED;
}

// Checks the next frame of the chain from `sp`. If it is invalid, starts again one word higher.
RW_INLINE Ending ghc_scan(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    struct ghc_code code = {};
    uint64_t end = rw_ghc_chunk_end(walk, state->thread, state->sp);
    if (!end || state->sp - state->top > 8 * GHC_SCAN_WORDS)
        return ENDING_RUNTIME_LOST;
    if (state->ahead < end)
        RW_TRY(ghc_read_frame(walk, &code, state->ahead));
    uint64_t slot = (state->ahead - state->top) / 8;
    state->ahead += 8ull * code.words;
    bool is_last = code.type == GHC_STOP_FRAME || code.type == GHC_UNDERFLOW_FRAME;
    if (!code.words || (is_last && state->ahead != end)) {
        state->ahead = state->sp += 8;
        state->slots = state->checked = 0;
        return ENDING_STEPPED;
    }
    if (slot < GHC_SLOT_BITS)
        state->slots |= 1ull << slot;
    if (++state->checked < GHC_FRAMES_CHECKED && !is_last)
        return ENDING_STEPPED;
    state->phase = GHC_WALK;
    return rw_keep_value(walk, GHC_TAG_SLOTS, state->slots);
}

// Each thunk costs a read, which is too slow for a long chain, so this stops at EXACT_FRAMES.
RW_INLINE bool ghc_seeks_thunks(Walk *walk) {
    return ghc_state(walk)->unnamed_updates < GHC_UNNAMED_UPDATES &&
           walk->cursor.frame_count < EXACT_FRAMES;
}

// An update frame points to the thunk under evaluation, which may still point to its code.
RW_INLINE Ending ghc_keep_thunk(Walk *walk, struct ghc_code *code, uint64_t thunk) {
    struct ghc_state *state = ghc_state(walk);
    state->unnamed_updates++;
    if (ghc_read_code(walk, code, rw_guess(walk, thunk, 0)) || code->type < GHC_FIRST_THUNK ||
        code->type > GHC_LAST_THUNK)
        return ENDING_STEPPED;
    state->unnamed_updates = 0;
    return rw_keep(walk, code->place);
}

// The fast path, for frames whose stack word and info table are cached: most of a deep stack.
RW_FUNCTION Ending rw_ghc_walk_known(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    struct ghc_state *state = ghc_state(walk);
    uint64_t sp = state->sp, address = 0;
    RW_UP_TO(walk, GHC_RUN_OF_FRAMES) {
        if (!rw_read_window(walk, &address, sp) ||
            address - walk->mapping.start >= walk->mapping.size)
            break;
        uint64_t place = address + walk->mapping.frame_bias;
        const Memo *memo = rw_memo(walk, place);
        uint32_t type = memo->value;
        if (memo->key != place || !(type == GHC_RET_SMALL || type == GHC_CATCH_FRAME ||
                                    (type == GHC_UPDATE_FRAME && !ghc_seeks_thunks(walk))))
            break;
        sp += 8 * (memo->value >> 32);
        RW_TRY(rw_keep(walk, place));
    }
    state->sp = sp;
    return ENDING_STEPPED;
}

// Whether the last frames kept are a recursion that has been folded, and this one belongs to it.
RW_INLINE bool ghc_is_folded(Walk *walk, uint64_t frame) {
    uint64_t last = walk->cursor.frame_count - 1ull;
    RW_OPAQUE(last);
    return last < FRAME_CAPACITY && walk->frames[last] == FRAME_RECURSION &&
           rw_is_kept_deep(walk, frame);
}

// Decides whether to skip `chunk`. If the chunk after it still starts inside the folded recursion,
// the recursion's marker can stand for all of `chunk`. Returns its underflow frame then, else 0.
RW_FUNCTION uint64_t rw_ghc_pass_chunk(Walk *walk, uint64_t chunk, uint64_t underflow) {
    if (!walk || walk->cursor.runtime.steps < GHC_STEPS_IN_FULL)
        return 0;
    uint64_t words = (uint32_t)rw_guess(walk, chunk, GHC_STACK_WORDS);
    uint64_t last = chunk + GHC_STACK_DATA + 8 * words - 16;
    if (rw_guess(walk, last, 0) != underflow)
        return 0;
    uint64_t top = rw_guess(walk, rw_guess(walk, last, 8), GHC_STACK_SP);
    uint64_t address = rw_guess(walk, top, 0);
    bool goes_on = rw_is_in(&walk->mapping, address) &&
                   ghc_is_folded(walk, address + walk->mapping.frame_bias);
    return goes_on ? last : 0;
}

RW_INLINE Ending ghc_enter_next_chunk(Walk *walk, uint64_t sp) {
    uint64_t underflow = 0, chunk = 0;
    RW_TRY(rw_read_ahead(walk, &underflow, sp));
    RW_TRY(rw_read_ahead(walk, &chunk, sp + 8));
    ghc_state(walk)->sp = rw_ghc_pass_chunk(walk, chunk, underflow);
    return ghc_state(walk)->sp ? ENDING_STEPPED
                               : rw_peek(walk, &ghc_state(walk)->sp, chunk + GHC_STACK_SP);
}

RW_INLINE Ending ghc_walk(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    struct ghc_code code = {};
    uint64_t sp = state->sp, object = 0;
    // A failed step loses its frames, so the fast path and the next frame are separate steps.
    state->ran = !state->ran;
    if (state->ran && walk->mapping.frame_bias != FRAME_ANONYMOUS) {
        RW_TRY(rw_ghc_walk_known(walk));
        if (state->sp != sp)
            return ENDING_STEPPED;
    }
    state->ran = false;
    RW_TRY(ghc_read_frame(walk, &code, sp));
    if (rw_unlikely(!code.words))
        return ENDING_RUNTIME_LOST;
    if (rw_unlikely(code.type == GHC_UNDERFLOW_FRAME))
        return ghc_enter_next_chunk(walk, sp);
    state->sp += 8ull * code.words;
    RW_TRY(rw_keep(walk, code.place));
    if (rw_unlikely(code.type == GHC_STOP_FRAME))
        state->phase = GHC_LEAVE;
    if (code.type != GHC_UPDATE_FRAME || !ghc_seeks_thunks(walk))
        return ENDING_STEPPED;
    RW_TRY(rw_read_ahead(walk, &object, sp + 8));
    return ghc_keep_thunk(walk, &code, object);
}

// Goes on in the scheduler, with the registers that StgRun saved.
RW_INLINE Ending ghc_leave(Walk *walk) {
    struct ghc_state *state = ghc_state(walk);
    uint64_t slot = state->run_return, pc = 0;
    if (!state->is_called)
        return ENDING_WHOLE;
    RW_TRY(rw_peek(walk, &pc, slot));
    state->call = rw_guess(walk, state->call, GHC_CALL_OUTER);
    RW_TRY(rw_go_on(walk, rw_unsigned(walk, pc), slot + state->run_top, 0));
    ghc_give_saved(walk, slot);
    return ENDING_STEPPED;
}

RW_INLINE Ending ghc_step(Walk *walk) {
    if (rw_unlikely(rw_is_capturing(walk)))
        return ghc_capture(walk);
    if (rw_unlikely(!walk->cursor.runtime.steps))
        return ghc_find(walk);
    switch (ghc_state(walk)->phase) {
    case GHC_WALK:
        return ghc_walk(walk);
    case GHC_FIND:
        return ghc_choose_thread(walk);
    case GHC_BEGIN:
        return ghc_begin_thread(walk);
    case GHC_SCAN:
        return ghc_scan(walk);
    default:
        return ghc_leave(walk);
    }
}

RW_DEFINE_STEPS(ghc_step)
