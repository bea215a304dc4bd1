// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps PHP's frames, by following `prev_execute_data` from the current one.
//
// Without opcache, functions are freed with each request. So a frame's key is of its names' own
// hashes, and the names are told at once.

#include "generators.h"
#include "jits.h"

// These offsets hold from PHP 7.4 to 8.5. In a zend_execute_data:
enum { PHP_OPLINE = 0, PHP_FUNC = 24, PHP_CALL_INFO = 40, PHP_PREVIOUS = 48 };
// In a zend_function, a zend_class_entry, a zend_op and a zend_string:
enum { PHP_NAME = 8, PHP_SCOPE = 16, PHP_CLASS_NAME = 8, PHP_LINE = 24, PHP_OP_SIZE = 32 };
enum { PHP_HASH = 8, PHP_LENGTH = 16, PHP_TEXT = 24 };
// How far `vm_stack_top` and `vm_stack_end` lie before `current_execute_data`, in the globals.
enum { PHP_STACK_TOP = 32, PHP_STACK_END = 24 };
// A function's types, and the flag of a frame that C has called.
enum { PHP_INTERNAL = 1, PHP_USER = 2, PHP_EVAL = 4, PHP_CALL_TOP = 1 << 17 };
// How far apart two instructions of a function can be.
#define PHP_OPLINE_REACH (1 << 22)
// How many built-ins are passed over, between a generator and the function that resumes it.
#define PHP_MOST_BUILT_INS 8

typedef struct {
    // The next frame, or 0.
    uint64_t frame;
    // While that is a placeholder: the generator whose frame was kept last.
    uint64_t delegate;
    uint8_t has_begun, is_past_leaf;
} PhpState;

typedef struct {
    // The addresses of a frame's zend_strings, each of which may be 0.
    uint64_t owner, name, file;
    Source source;
    Ahead ahead;
} PhpStep;

#define php_state(walk) rw_state_as(PhpState, walk)
#define php_step(walk) rw_variables_as(PhpStep, walk)

RW_FUNCTION uint64_t rw_php_hash(Walk *walk, uint64_t string) {
    if (!walk || !string)
        return 0;
    uint64_t hash = rw_word_at(walk, string + PHP_HASH),
             size = rw_word_at(walk, string + PHP_LENGTH);
    if (!hash)
        return rw_bytes_key(walk, string + PHP_TEXT, size, 0);
    // PHP's hashes of short names often collide, so their bytes count too. The word ends with them.
    return rw_mix(hash + size, rw_word_at(walk, string + PHP_LENGTH + (size < 8 ? size : 8)));
}

RW_FUNCTION uint64_t rw_php_tell_string(Walk *walk, uint64_t string) {
    if (!walk || !string)
        return 0;
    uint64_t size = rw_word_at(walk, string + PHP_LENGTH);
    return rw_tell_name(walk, &php_step(walk)->source, string + PHP_TEXT, size);
}

// The innermost frame's instruction is in a register, and is stored only before some calls. The
// JIT's code does not keep it at all.
RW_INLINE uint32_t php_line(Walk *walk, uint64_t frame, uint64_t function) {
    uint64_t opline = rw_word_at(walk, frame + PHP_OPLINE);
    if (!php_state(walk)->is_past_leaf && rw_is_in_generated_code(walk))
        return 0;
    if (!php_state(walk)->is_past_leaf && rw_register_or_zero(walk, PHP_FRAME_REGISTER) == frame) {
        uint64_t live = rw_register_or_zero(walk, PHP_OPLINE_REGISTER);
        if (live - opline + PHP_OPLINE_REACH < 2 * PHP_OPLINE_REACH &&
            !((live - opline) % PHP_OP_SIZE))
            opline = live;
    }
    uint32_t line = rw_guess(walk, opline, PHP_LINE);
    uint64_t lines = rw_word_at(walk, function + php_layout(walk)->file_name + 8);
    return line >= (uint32_t)lines && line <= lines >> 32 ? line : 0;
}

RW_INLINE uint8_t php_type_of(Walk *walk, uint64_t frame) {
    return rw_guess(walk, rw_guess(walk, frame, PHP_FUNC), 0);
}

// A generator becomes the current frame just before it is linked to its resumer, and until then
// leads to the last one. The evaluator's registers have the true resumer, which then comes first.
RW_FUNCTION uint64_t rw_php_first_frame(Walk *walk, uint64_t current_at) {
    if (!walk)
        return 0;
    uint64_t current = rw_word_at(walk, current_at);
    if (!(rw_guess(walk, current, PHP_CALL_INFO) & PHP_CALL_GENERATOR))
        return current;
    uint64_t running = rw_register_or_zero(walk, PHP_FRAME_REGISTER);
    if (running == current)
        return current;
    uint8_t type = php_type_of(walk, running);
    if ((type != PHP_USER && type != PHP_EVAL) || rw_guess(walk, running, PHP_PREVIOUS) == current)
        return current;
    // Some builds keep no frame in that register. The JIT's code keeps no instruction to check by.
    if ((rw_is_capturing(walk) || !rw_is_in_generated_code(walk)) &&
        rw_guess(walk, running, PHP_OPLINE) != rw_register_or_zero(walk, PHP_OPLINE_REGISTER))
        return current;
    uint64_t frame = rw_guess(walk, current, PHP_PREVIOUS);
    // A placeholder may be that of another generator which waits for this one.
    if (!php_type_of(walk, frame))
        current = frame = rw_guess(walk, frame, PHP_PREVIOUS);
    uint64_t top = rw_guess(walk, current_at - PHP_STACK_TOP, 0),
             end = rw_guess(walk, current_at - PHP_STACK_END, 0);
#pragma GCC unroll 1
    for (int count = 0; count < PHP_MOST_BUILT_INS && frame != running; count++) {
        uint64_t previous = rw_guess(walk, frame, PHP_PREVIOUS);
        bool has_returned = frame >= top && frame < end;
        // A built-in that C has not called is the evaluator's own callee.
        type = php_type_of(walk, frame);
        if (!frame || has_returned || type > PHP_INTERNAL ||
            (type && !(rw_guess(walk, frame, PHP_CALL_INFO) & PHP_CALL_TOP) && previous != running))
            return running;
        frame = previous;
    }
    return current;
}

// Gives the next frame, or 0 if the frames make no sense.
RW_INLINE uint64_t php_take_frame(Walk *walk) {
    PhpState *state = php_state(walk);
    uint64_t frame = state->frame, previous = rw_word_at(walk, frame + PHP_PREVIOUS);
    if (frame & 7 || previous == frame)
        return 0;
    if (!state->delegate) {
        state->frame = previous;
        return frame;
    }
    uint64_t waiting = rw_php_delegator(walk, frame, state->delegate);
    state->delegate = waiting ? rw_word_at(walk, waiting + PHP_GENERATOR) : 0;
    if (state->delegate == rw_word_at(walk, frame + PHP_THIS)) {
        state->delegate = 0;
        state->frame = previous;
    }
    return waiting;
}

RW_INLINE Ending php_keep_frame(Walk *walk) {
    PhpState *state = php_state(walk);
    PhpStep *step = php_step(walk);
    Source *source = &step->source;
    bool is_waiting = state->delegate;
    uint64_t frame = php_take_frame(walk);
    if (!frame)
        return ENDING_RUNTIME_LOST;
    uint64_t function = rw_word_at(walk, frame + PHP_FUNC);
    // PHP puts in such frames for its own ends.
    if (!function)
        return ENDING_STEPPED;
    uint8_t type = rw_word_at(walk, function);
    if (type != PHP_INTERNAL && type != PHP_USER && type != PHP_EVAL)
        return ENDING_RUNTIME_LOST;
    uint64_t info = type == PHP_INTERNAL ? 0 : rw_word_at(walk, frame + PHP_CALL_INFO);
    bool is_top = info & PHP_CALL_TOP;
    // It has no resumer yet.
    if (info & PHP_CALL_GENERATOR && !state->frame)
        return ENDING_RUNTIME_LOST;
    step->name = rw_word_at(walk, function + PHP_NAME);
    // This is a fiber's bottom. The frames beyond are on another stack.
    if (type == PHP_INTERNAL && !step->name) {
        state->frame = 0;
        return ENDING_STEPPED;
    }
    uint64_t scope = step->name ? rw_word_at(walk, function + PHP_SCOPE) : 0;
    step->owner = scope ? rw_word_at(walk, scope + PHP_CLASS_NAME) : 0;
    step->file =
        type == PHP_INTERNAL ? 0 : rw_word_at(walk, function + php_layout(walk)->file_name);
    source->line = step->file ? php_line(walk, frame, function) : 0;
    source->kind = step->name ? PHP_FUNCTION : is_top ? PHP_MAIN : PHP_INCLUDED;
    state->is_past_leaf = true;

    uint64_t key =
        rw_mix((uint64_t)source->kind << 32 | source->line, rw_php_hash(walk, step->name));
    key = rw_mix(rw_mix(key, rw_php_hash(walk, step->owner)), rw_php_hash(walk, step->file));
    key &= RW_ITEM_VALUE_MASK;
    if (!rw_is_told(walk, key)) {
        source->is_told = true;
        source->owner = rw_php_tell_string(walk, step->owner);
        source->name = rw_php_tell_string(walk, step->name);
        source->file = rw_php_tell_string(walk, step->file);
        rw_tell_source(walk, key, source);
    }
    RW_TRY(rw_keep_value(walk, SOURCE_FRAME, key));
    if (info & PHP_CALL_GENERATOR && !is_waiting && state->frame &&
        !rw_word_at(walk, state->frame + PHP_FUNC) && php_is_placeholder(walk, state->frame))
        state->delegate = rw_word_at(walk, frame + PHP_GENERATOR);
    return is_top && !state->delegate ? rw_keep_value(walk, SOURCE_RUN_END, 0) : ENDING_STEPPED;
}

RW_INLINE Ending php_take_step(Walk *walk) {
    const PhpLayout *layout = php_layout(walk);
    PhpState *state = php_state(walk);
    bool is_generated = !rw_is_capturing(walk) && rw_is_in_generated_code(walk);
    if (is_generated && walk->cursor.registers[REGISTER_PC] - layout->jit_start >= layout->jit_size)
        return rw_php_leave_pcre(walk);
    if (!state->has_begun)
        state->frame = rw_php_first_frame(walk, walk->cursor.runtime.load_bias + layout->current);
    state->has_begun = true;
    if (state->frame)
        return php_keep_frame(walk);
    return is_generated ? php_leave_opcache(walk, &php_step(walk)->ahead)
                        : rw_leave_evaluator(walk);
}

RW_DEFINE_STEPS(php_take_step)
