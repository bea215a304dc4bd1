// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps Perl's frames, from its stacks of contexts as `caller` reads them. A context names a sub,
// and the statement that called it.

#include "abi.h"
#include "sources.h"

// These offsets hold from Perl 5.36 to 5.44, with threads. In a PERL_SI:
enum { PERL_CONTEXTS = 8, PERL_OUTER_INFO = 16, PERL_TOP = 32, PERL_TOP_CALL = 40 };
enum { PERL_INFO_TYPE = 44 };
// In a PERL_CONTEXT:
enum { PERL_OLD_COP = 16, PERL_RETURN_OP = 48, PERL_CV = 72 };
enum { PERL_CONTEXT_SIZE = 104 };
// In a COP. Its sequence number tells it from a later one at its address.
enum { PERL_LINE = 36, PERL_FILE = 48, PERL_SEQUENCE = 60 };
// In an OPSLOT, which starts with its size and its place among the slots, and in an OPSLAB:
enum { PERL_SLOT_OP = 8, PERL_FIRST_SLAB = 8, PERL_SLAB_SLOTS = 40 };
// In the bodies of a CV, a GV and a stash, and in a HEK:
enum {
    PERL_CV_STASH = 32,
    PERL_CV_GV = 56,
    PERL_CV_FLAGS = 92,
    PERL_GV_NAME = 32,
    PERL_GV_STASH = 40
};
enum { PERL_CV_ROOT = 48, PERL_CV_FILE = 64, PERL_CV_DEPTH = 96 };
enum { PERL_STASH_NAME = 32, PERL_STASH_NAMES = 60, PERL_SV_FLAGS = 12, PERL_HEK_TEXT = 8 };
// The types of context, and their flags.
enum {
    PERL_CX_NULL = 0,
    PERL_CX_SUB = 9,
    PERL_CX_FORMAT = 10,
    PERL_CX_EVAL = 11,
    PERL_CX_TYPES = 15
};
enum { PERL_MULTICALL = 0x10, PERL_EVAL_BLOCK = 0x40, PERL_IN_REGEXP = 0x40, PERL_FAKE_SUB = 0x80 };
enum { PERL_TRY = 0x80 };
enum { PERL_SORT_INFO = 3, PERL_NAMED = 0x8000, PERL_LEXICAL = 0x10000, PERL_HAS_AUX = 0x2000000 };
// An SV's type is in the low byte of its flags.
enum { PERL_TYPE_CV = 13, PERL_TYPE_FORMAT = 14 };
#define PERL_MOST_CONTEXTS (1 << 26)

typedef struct {
    // The stack of contexts, or 0 after the last, and how many of its contexts are left.
    uint64_t info, left;
    // The statement that the next frame is running.
    uint64_t statement;
    uint8_t has_begun, is_past_leaf;
} PerlState;

typedef struct {
    // The addresses of a frame's HEKs, each of which may be 0.
    uint64_t owner, name;
    Source source;
} PerlStep;

#define perl_state(walk) rw_state_as(PerlState, walk)
#define perl_step(walk) rw_variables_as(PerlStep, walk)
#define perl_layout(walk) rw_constants_as(PerlLayout, walk)

RW_FUNCTION Ending rw_perl_enter(Walk *walk, uint64_t info) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    PerlState *state = perl_state(walk);
    bool is_circle = info == state->info;
    state->info = info;
    state->left = info ? (uint32_t)(rw_word_at(walk, info + PERL_TOP) + 1) : 0;
    return is_circle || state->left > PERL_MOST_CONTEXTS ? ENDING_RUNTIME_LOST : ENDING_STEPPED;
}

// Finds a sub's name and its package's: see Perl_cv_name().
RW_FUNCTION Ending rw_perl_find_names(Walk *walk, uint64_t sub) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    PerlStep *step = perl_step(walk);
    uint8_t type = rw_guess(walk, sub, PERL_SV_FLAGS);
    if (type != PERL_TYPE_CV && type != PERL_TYPE_FORMAT)
        return ENDING_RUNTIME_LOST;
    uint64_t body = rw_word_at(walk, sub), stash = 0;
    uint32_t flags = rw_word_at(walk, body + PERL_CV_FLAGS);
    step->name = rw_word_at(walk, body + PERL_CV_GV);
    if (flags & PERL_NAMED) {
        stash = flags & PERL_LEXICAL ? 0 : rw_word_at(walk, body + PERL_CV_STASH);
    } else if (step->name) {
        uint64_t glob = rw_word_at(walk, step->name);
        step->name = rw_word_at(walk, glob + PERL_GV_NAME);
        stash = rw_word_at(walk, glob + PERL_GV_STASH);
    }
    if (stash && rw_word_at(walk, stash + PERL_SV_FLAGS) & PERL_HAS_AUX) {
        body = rw_word_at(walk, stash);
        step->owner = rw_word_at(walk, body + PERL_STASH_NAME);
        if (step->owner && (uint32_t)rw_word_at(walk, body + PERL_STASH_NAMES))
            step->owner = rw_word_at(walk, step->owner);
    }
    return ENDING_STEPPED;
}

// A HEK starts with its hash and its length.
RW_FUNCTION uint64_t rw_perl_tell_name(Walk *walk, uint64_t name) {
    if (!walk || !name)
        return 0;
    return rw_tell_name(walk, &perl_step(walk)->source, name + PERL_HEK_TEXT,
                        rw_word_at(walk, name) >> 32);
}

RW_FUNCTION uint64_t rw_perl_tell_file(Walk *walk, uint64_t file) {
    if (!walk || !file)
        return 0;
    return rw_tell_name(walk, &perl_step(walk)->source, file, rw_text_length(walk, file));
}

RW_FUNCTION uint64_t rw_perl_hash_file(Walk *walk, uint64_t file) {
    if (!walk || !file || walk->room.failure)
        return 0;
    uint64_t size = rw_text_length(walk, file);
    walk->room.failure = 0;
    return rw_guess_hash(walk, file, size);
}

RW_INLINE Ending perl_keep_frame(Walk *walk, uint32_t kind, uint64_t sub) {
    PerlStep *step = perl_step(walk);
    Source *source = &step->source;
    uint64_t statement = perl_state(walk)->statement;
    step->owner = step->name = 0;
    if (kind == PERL_SUB)
        RW_TRY(rw_perl_find_names(walk, sub));
    // The statement may be unknown, or freed along with its sub.
    source->line = rw_guess(walk, statement, PERL_LINE);
    source->kind = kind;
    uint64_t file = rw_guess(walk, statement, PERL_FILE);
    uint64_t life = (uint32_t)rw_guess(walk, statement, PERL_SEQUENCE);
    if (!statement)
        file = rw_guess(walk, rw_guess(walk, sub, 0), PERL_CV_FILE);
    // The statement that stands for all code that is being compiled has no sequence number.
    life = life ?: rw_perl_hash_file(walk, file);
    uint64_t key =
        rw_mix(rw_mix(walk->cursor.address_space, file), (uint64_t)kind << 32 | source->line);
    key = rw_mix(key, life);
    key = rw_mix(rw_mix(key, rw_guess(walk, step->name, 0)), rw_guess(walk, step->owner, 0));
    key &= RW_ITEM_VALUE_MASK;
    if (!rw_is_told(walk, key)) {
        source->is_told = true;
        source->owner = rw_perl_tell_name(walk, step->owner);
        source->name = rw_perl_tell_name(walk, step->name);
        source->file = rw_perl_tell_file(walk, file);
        rw_tell_source(walk, key, source);
    }
    return rw_keep_value(walk, SOURCE_FRAME, key);
}

// While a sub is entered or left, its context names none, or the last that was called from there.
RW_FUNCTION int rw_perl_is_running(Walk *walk, uint64_t sub) {
    return walk && (uint8_t)rw_guess(walk, sub, PERL_SV_FLAGS) == PERL_TYPE_CV &&
           (uint32_t)rw_guess(walk, rw_guess(walk, sub, 0), PERL_CV_DEPTH);
}

// Whether the context looks like a call's, but is none: a `try` block, or one that is half made.
// A context is on the stack before its fields are set, and until then has those of an earlier one.
// The index of the innermost call moves once it has its type and its caller: see cx_pushblock().
RW_FUNCTION int rw_perl_passes_over(Walk *walk, uint64_t context) {
    if (!walk)
        return false;
    PerlState *state = perl_state(walk);
    uint8_t flags = rw_word_at(walk, context), type = flags & PERL_CX_TYPES;
    if (type < PERL_CX_SUB || type > PERL_CX_EVAL)
        return false;
    if (type == PERL_CX_EVAL && flags & PERL_TRY)
        return true;
    if ((int32_t)rw_word_at(walk, state->info + PERL_TOP_CALL) >= (int64_t)state->left)
        return false;
    // The call may be ending instead, and then the current statement is still the callee's.
    bool is_block = type == PERL_CX_EVAL && flags & PERL_EVAL_BLOCK;
    if (!is_block && state->statement != rw_word_at(walk, context + PERL_OLD_COP))
        state->statement = 0;
    return true;
}

// All of a sub's ops are in one chain of slabs. This gives the first of them: see OpSLAB().
RW_FUNCTION uint64_t rw_perl_first_slab(Walk *walk, uint64_t op) {
    if (!walk || !op)
        return 0;
    uint64_t slot = op - PERL_SLOT_OP, place = rw_guess(walk, slot, 0) >> 16 & 0xffff;
    return rw_guess(walk, slot - 8 * place - PERL_SLAB_SLOTS, PERL_FIRST_SLAB);
}

RW_FUNCTION int rw_perl_has_statement(Walk *walk, uint64_t sub, uint64_t statement) {
    if (!walk)
        return false;
    uint64_t root = rw_guess(walk, rw_guess(walk, sub, 0), PERL_CV_ROOT);
    return rw_perl_first_slab(walk, root) == rw_perl_first_slab(walk, statement);
}

// Whether this is the context of a sort block, or of code in a regular expression.
RW_FUNCTION int rw_perl_is_block(Walk *walk, uint64_t context) {
    if (!walk)
        return false;
    uint8_t flags = rw_word_at(walk, context), type = flags & PERL_CX_TYPES;
    if (type == PERL_CX_SUB)
        return (flags & (PERL_IN_REGEXP | PERL_FAKE_SUB)) != 0;
    return type == PERL_CX_NULL &&
           (uint32_t)rw_word_at(walk, perl_state(walk)->info + PERL_INFO_TYPE) == PERL_SORT_INFO;
}

// Whether this is the `eval` that C puts around its call of a sub, as of a destructor.
RW_FUNCTION int rw_perl_is_guard(Walk *walk, uint64_t context) {
    uint8_t flags = walk ? rw_word_at(walk, context) : 0;
    return walk && (flags & (PERL_CX_TYPES | PERL_TRY)) == PERL_CX_EVAL &&
           flags & PERL_EVAL_BLOCK && !rw_word_at(walk, context + PERL_RETURN_OP);
}

RW_INLINE Ending perl_take_step(Walk *walk) {
    const PerlLayout *layout = perl_layout(walk);
    PerlState *state = perl_state(walk);
    if (!state->has_begun) {
        uint64_t perl =
            rw_word_at(walk, rw_thread_local(walk, layout->context_kind, layout->context));
        state->has_begun = true;
        state->statement = rw_word_at(walk, perl + layout->stack_info - 16);
        RW_TRY(rw_perl_enter(walk, rw_word_at(walk, perl + layout->stack_info)));
    }
    if (!state->info)
        return rw_leave_evaluator(walk);

    uint64_t sub = 0, caller = 0;
    uint32_t kind = PERL_MAIN;
    bool ends_run = false;
    if (!state->left) {
        RW_TRY(rw_perl_enter(walk, rw_word_at(walk, state->info + PERL_OUTER_INFO)));
        if (state->info)
            return ENDING_STEPPED;
    } else {
        uint64_t context =
            rw_word_at(walk, state->info + PERL_CONTEXTS) + --state->left * PERL_CONTEXT_SIZE;
        uint8_t flags = rw_word_at(walk, context), type = flags & PERL_CX_TYPES;
        if (rw_perl_passes_over(walk, context))
            return ENDING_STEPPED;
        // Code in a regular expression has an evaluator, but belongs to the sub around it.
        if (type == PERL_CX_SUB && flags & PERL_FAKE_SUB)
            return rw_keep_value(walk, SOURCE_RUN_END, 0);
        if (type == PERL_CX_SUB || type == PERL_CX_FORMAT) {
            kind = PERL_SUB;
            sub = rw_word_at(walk, context + PERL_CV);
            if (type == PERL_CX_SUB && !state->is_past_leaf && !rw_perl_is_running(walk, sub)) {
                state->is_past_leaf = true;
                state->statement = rw_word_at(walk, context + PERL_OLD_COP);
                return ENDING_STEPPED;
            }
            // A sub has nowhere to return to if C has called it, or if its call ends such a block.
            uint64_t outer = context - PERL_CONTEXT_SIZE;
            ends_run = flags & PERL_MULTICALL ||
                       (!rw_word_at(walk, context + PERL_RETURN_OP) &&
                        !(state->left &&
                          (rw_perl_is_block(walk, outer) || rw_perl_is_guard(walk, outer))));
        } else if (type == PERL_CX_EVAL) {
            kind = PERL_EVAL;
            ends_run = !rw_word_at(walk, context + PERL_RETURN_OP);
        } else if (rw_perl_is_block(walk, context)) {
            kind = PERL_SORT;
            ends_run = true;
        } else {
            return ENDING_STEPPED;
        }
        caller = rw_word_at(walk, context + PERL_OLD_COP);
        // Until a sub reaches its first statement, the current one is its caller's, or a `goto`.
        if (kind == PERL_SUB && !state->is_past_leaf &&
            !rw_perl_has_statement(walk, sub, state->statement))
            state->statement = 0;
    }
    RW_TRY(perl_keep_frame(walk, kind, sub));
    state->statement = caller;
    state->is_past_leaf = true;
    return ends_run ? rw_keep_value(walk, SOURCE_RUN_END, 0) : ENDING_STEPPED;
}

RW_DEFINE_STEPS(perl_take_step)
