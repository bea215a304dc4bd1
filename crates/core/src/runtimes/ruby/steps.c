// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps Ruby's frames, from the control frames of the thread's current fiber. The collector frees
// and moves names, so they are told at once.

#include "objects.h"
#include "yjit.h"

// In an execution context, and in a control frame:
enum { RUBY_STACK = 0, RUBY_STACK_WORDS = 8, RUBY_TOP = 16, RUBY_TAG = 24 };
enum { RUBY_PC = 0, RUBY_ISEQ = 16, RUBY_ENVIRONMENT = 32 };
// An environment points to its flags. Before those are the enclosing one, and the method's entry.
enum { RUBY_ENCLOSING = 8, RUBY_METHOD = 16 };
enum { RUBY_IS_LOCAL = 2, RUBY_FINISHES = 0x20, RUBY_IS_C = 0x80 };
enum { RUBY_MAGIC = 0x7fff0001, RUBY_C_METHOD = 0x55550001, RUBY_DUMMY = 0x79990001 };
// The kinds of internal object, and the fields of a method's entry and of special variables.
enum { RUBY_SPECIALS = 2, RUBY_METHOD_ENTRY = 6, RUBY_SEQUENCE = 7 };
enum { RUBY_CALLED_ID = 24, RUBY_OWNER = 32, RUBY_SPECIALS_ENTRY = 8 };
#define RUBY_IS_SINGLETON 0x2000
#define RUBY_MOST_BLOCKS 16
// A context's innermost tag lies in or near its evaluator's frame. Fibers' stacks are further
// apart.
#define RUBY_TAG_REACH (128 << 10)

typedef struct {
    // The next control frame, and the end of the outermost.
    uint64_t frame, end;
    // Whether YJIT's code is running the next frame, which then has the pc of its last call.
    uint8_t is_compiled;
    // Whether the top frame still holds what the last one in its place did.
    uint8_t is_top_stale;
    uint8_t has_begun;
} RubyState;

#define ruby_state(walk) rw_state_as(RubyState, walk)

RW_INLINE bool ruby_is_internal(Walk *walk, uint64_t value, uint64_t kind) {
    return (ruby_flags(walk, value) & (0xf000 | RUBY_TYPES)) == (kind << 12 | RUBY_MEMO);
}

// The entry of the method that an environment belongs to, or 0: see rb_vm_frame_method_entry().
RW_FUNCTION uint64_t rw_ruby_method(Walk *walk, uint64_t environment) {
#pragma GCC unroll 1
    for (int depth = 0; walk && depth < RUBY_MOST_BLOCKS; depth++) {
        uint64_t entry = rw_word_at(walk, environment - RUBY_METHOD);
        if (ruby_is_internal(walk, entry, RUBY_SPECIALS))
            entry = rw_word_at(walk, entry + RUBY_SPECIALS_ENTRY);
        if (ruby_is_internal(walk, entry, RUBY_METHOD_ENTRY))
            return entry;
        if (rw_word_at(walk, environment) & RUBY_IS_LOCAL || walk->room.failure)
            break;
        environment = rw_word_at(walk, environment - RUBY_ENCLOSING) & ~3ull;
    }
    return 0;
}

// Finds the name of a method's class, if it has one: see rb_gen_method_owner_name().
RW_FUNCTION int rw_ruby_find_owner(Walk *walk, uint64_t method) {
    if (!walk)
        return 0;
    const RubyLayout *layout = ruby_layout(walk);
    RubyStep *step = ruby_step(walk);
    uint64_t owner = rw_word_at(walk, method + RUBY_OWNER), flags = ruby_flags(walk, owner);
    if ((flags & RUBY_TYPES) == RUBY_CLASS && flags & RUBY_IS_SINGLETON) {
        step->source.kind = RUBY_SINGLETON;
        owner = rw_word_at(walk, owner + layout->attached);
        flags = ruby_flags(walk, owner);
    }
    if ((flags & RUBY_TYPES) != RUBY_CLASS && (flags & RUBY_TYPES) != RUBY_MODULE)
        return 0;
    uint64_t path = rw_word_at(walk, owner + layout->class_path);
    step->owner = ruby_is(walk, path, RUBY_STRING) ? path : 0;
    return 0;
}

RW_INLINE Ending ruby_keep_frame(Walk *walk, uint64_t frame, uint64_t environment, bool is_c) {
    RubyStep *step = ruby_step(walk);
    Source *source = &step->source;
    bool has_owners = ruby_layout(walk)->class_path;
    uint64_t method = is_c || has_owners ? rw_ruby_method(walk, environment) : 0;
    step->owner = step->file = source->line = 0;
    source->kind = RUBY_INSTANCE;
    if (method && has_owners)
        rw_ruby_find_owner(walk, method);
    // An ID stands for one name for good, in one process.
    uint64_t id = 0, key = is_c ? walk->cursor.address_space : 1;
    if (is_c) {
        id = method ? rw_word_at(walk, method + RUBY_CALLED_ID) : 0;
        if (!id)
            return ENDING_RUNTIME_LOST;
    } else {
        uint64_t sequence = rw_word_at(walk, frame + RUBY_ISEQ);
        if (!ruby_is_internal(walk, sequence, RUBY_SEQUENCE))
            return ENDING_RUNTIME_LOST;
        uint64_t body = rw_word_at(walk, sequence + RUBY_BODY);
        step->name = rw_word_at(walk, body + RUBY_LABEL);
        step->file = rw_word_at(walk, body + RUBY_PATH);
        step->file = rw_ruby_element(walk, step->file, 0) ?: step->file;
        if (!ruby_state(walk)->is_compiled)
            source->line = rw_ruby_line(walk, body, rw_word_at(walk, frame + RUBY_PC));
        key = rw_mix(rw_mix(key, body), rw_ruby_fingerprint(walk, step->name));
        key = rw_mix(key, rw_ruby_fingerprint(walk, step->file));
    }
    key = rw_mix(rw_mix(key, id), rw_ruby_fingerprint(walk, step->owner));
    key = rw_mix(key, (uint64_t)source->kind << 32 | source->line) & RW_ITEM_VALUE_MASK;
    if (!rw_is_told(walk, key)) {
        source->is_told = true;
        source->owner = rw_ruby_tell_string(walk, step->owner);
        source->name = rw_ruby_tell_string(walk, is_c ? ruby_name_of(walk, id) : step->name);
        source->file = rw_ruby_tell_string(walk, step->file);
        rw_tell_source(walk, key, source);
    }
    return rw_keep_value(walk, SOURCE_FRAME, key);
}

RW_INLINE Ending ruby_take_step(Walk *walk) {
    const RubyLayout *layout = ruby_layout(walk);
    RubyState *state = ruby_state(walk);
    if (!rw_is_capturing(walk) && rw_is_in_generated_code(walk)) {
        state->is_compiled = !state->has_begun;
        if (layout->pushes_early && rw_is_leaf(walk))
            state->is_top_stale = rw_ruby_is_pushing(walk, walk->cursor.registers[REGISTER_PC]);
        return ruby_leave_yjit(walk, &ruby_step(walk)->ahead);
    }
    if (!state->has_begun) {
        uint64_t context =
            rw_word_at(walk, rw_thread_local(walk, layout->context_kind, layout->context));
        // Ruby makes a fiber the current one before it moves to its stack.
        uint64_t distance =
            rw_word_at(walk, context + RUBY_TAG) - walk->cursor.registers[REGISTER_SP];
        if (!rw_is_capturing(walk) && distance + RUBY_TAG_REACH > 2 * RUBY_TAG_REACH)
            return ENDING_RUNTIME_LOST;
        state->has_begun = true;
        state->frame = rw_word_at(walk, context + RUBY_TOP);
        state->frame += state->is_top_stale ? layout->frame_size : 0;
        state->end = rw_word_at(walk, context + RUBY_STACK) +
                     8 * rw_word_at(walk, context + RUBY_STACK_WORDS);
    }
    uint64_t frame = state->frame;
    if (frame >= state->end)
        return rw_leave_evaluator(walk);
    state->frame += layout->frame_size;
    uint64_t environment = rw_word_at(walk, frame + RUBY_ENVIRONMENT),
             flags = rw_word_at(walk, environment);
    if (!(flags & 1))
        return ENDING_RUNTIME_LOST;
    bool is_c = flags & RUBY_IS_C;
    // Neither a block written in C nor the frame under the main script shows in Ruby's own traces.
    if (is_c ? (flags & RUBY_MAGIC) != RUBY_C_METHOD
             : (flags & RUBY_MAGIC) == RUBY_DUMMY || state->frame >= state->end)
        return ENDING_STEPPED;
    RW_TRY(ruby_keep_frame(walk, frame, environment, is_c));
    state->is_compiled = false;
    return !is_c && flags & RUBY_FINISHES ? rw_keep_value(walk, SOURCE_RUN_END, 0) : ENDING_STEPPED;
}

RW_DEFINE_STEPS(ruby_take_step)
