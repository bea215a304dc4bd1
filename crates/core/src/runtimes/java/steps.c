// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks HotSpot's frames: interpreted ones by the frame pointer, compiled ones by their size, and
// stubs. Each becomes a key, and user space is asked for its methods and lines at first sight.

#include "callers.h"
#include "stub_callers.h"

// A compiled frame's memo: how far its pc is into its blob, `reach` in words, whether the frame
// pointer is saved, and the compilation's number.
#define JAVA_DISTANCE_BITS 24

#define java_question(walk) RW_VIEW(JavaQuestion, (walk)->room.bytes)

RW_INLINE uint64_t java_life(const Walk *walk) {
    return java_layout(walk)->process + walk->room.generation;
}

// What is on a stack now can be freed only by a collection, or a sweep, that begins later.
RW_INLINE uint64_t java_age(Walk *walk) {
    const JavaLayout *layout = java_layout(walk);
    if (!layout->collections)
        return rw_mix(java_life(walk), walk->room.walk_id);
    uint64_t sweeps = layout->sweeps ? rw_word_at(walk, layout->sweeps) : 0;
    return rw_mix(java_life(walk), sweeps << 32 | (uint32_t)rw_word_at(walk, layout->collections));
}

// Returns the key of the step's method and bytecode. A class may be unloaded and its memory used
// again, so the key has the random hashes of its names.
RW_FUNCTION uint64_t rw_java_ask_interpreted(Walk *walk, uint64_t memo_key) {
    if (!walk)
        return 0;
    const JavaLayout *layout = java_layout(walk);
    const JavaStep *step = java_step(walk);
    JavaQuestion *question = java_question(walk);
    walk->steps += 2;
    // The pages of a shared class archive may be absent, but its classes are never unloaded.
    uint64_t constant = JAVA_GUESS(walk, step->method, method_const);
    uint64_t pool = JAVA_GUESS(walk, constant, const_pool);
    uint64_t slot = layout->pool_size + 8 * (uint16_t)JAVA_GUESS(walk, constant, const_name_index);
    uint64_t class_name = JAVA_GUESS(walk, JAVA_GUESS(walk, pool, pool_holder), class_name);
    *question = (JavaQuestion){JAVA_INTERPRETED, false, step->method, step->bytecode, {0}};
    question->marks[0] = rw_guess(walk, class_name, 0) & layout->symbol_mask;
    question->marks[1] = rw_guess(walk, rw_guess(walk, pool, slot), 0) & layout->symbol_mask;

    uint64_t key = rw_mix(rw_mix(layout->process, step->method), step->bytecode);
    key = rw_mix(rw_mix(key, question->marks[0]), question->marks[1]) & RW_ITEM_VALUE_MASK;
    if (rw_ask(walk, key, sizeof(*question)))
        *rw_memo(walk, memo_key) = (Memo){memo_key, key};
    return key;
}

RW_INLINE Ending java_keep_interpreted(Walk *walk) {
    const JavaStep *step = java_step(walk);
    uint64_t memo_key = java_memo_key(java_state(walk)->age, step->method, step->bytecode);
    const Memo *memo = rw_memo(walk, memo_key);
    uint64_t key = memo->key == memo_key ? memo->value : rw_java_ask_interpreted(walk, memo_key);
    return rw_keep_value(walk, JAVA_INTERPRETED, key);
}

RW_INLINE uint64_t java_code_key(const Walk *walk, uint64_t pc) {
    uint64_t version = 2ull * java_step(walk)->compile_id + rw_is_leaf(walk);
    return rw_mix(rw_mix(java_layout(walk)->process, pc), version) & RW_ITEM_VALUE_MASK;
}

// Keeps a frame of the step's blob. Returns whether user space has been asked about it.
RW_FUNCTION int rw_java_keep_code(Walk *walk, uint64_t pc) {
    if (!walk)
        return false;
    const JavaStep *step = java_step(walk);
    uint32_t tag = step->is_compiled ? JAVA_COMPILED : JAVA_STUB;
    uint64_t key = java_code_key(walk, pc);
    *java_question(walk) =
        (JavaQuestion){tag, rw_is_leaf(walk), step->blob, pc, {step->compile_id}};
    bool is_asked = rw_ask(walk, key, sizeof(JavaQuestion));
    rw_fail(walk, rw_keep_value(walk, tag, key));
    return is_asked;
}

// Whether a memo is of the code that is there now. If so, it is taken into the step.
RW_INLINE bool java_recall_compiled(Walk *walk, uint64_t memo) {
    JavaStep *step = java_step(walk);
    step->blob = java_pc(walk) - (memo & ((1 << JAVA_DISTANCE_BITS) - 1));
    memo >>= JAVA_DISTANCE_BITS;
    step->reach = 8 * (memo & ((1 << JAVA_REACH_BITS) - 1));
    memo >>= JAVA_REACH_BITS;
    step->saved_fp = memo & 1;
    step->compile_id = memo >> 1;
    return java_is_in_use(walk, step->blob) &&
           java_compile_id(walk, step->blob) == step->compile_id;
}

RW_INLINE void java_remember_compiled(Walk *walk, uint64_t memo_key) {
    const JavaStep *step = java_step(walk);
    uint64_t distance = java_pc(walk) - step->blob, words = step->reach / 8;
    uint64_t memo = (2ull * step->compile_id + step->saved_fp) << JAVA_REACH_BITS | words;
    if (!(distance >> JAVA_DISTANCE_BITS) && !(words >> JAVA_REACH_BITS) && !walk->room.failure)
        *rw_memo(walk, memo_key) = (Memo){memo_key, memo << JAVA_DISTANCE_BITS | distance};
}

// A deoptimised frame returns to a handler, and holds its true pc: see frame::deoptimize().
RW_INLINE Ending java_keep_deoptimized(Walk *walk) {
    JavaStep *step = java_step(walk);
    uint32_t offset = JAVA_READ(walk, step->blob, original_pc_offset);
    uint64_t pc = offset < step->frame_size ? rw_stack_word(walk, java_sp(walk) + offset) : 0;
    if (pc - step->blob >= step->blob_size)
        return ENDING_RUNTIME_LOST;
    rw_java_keep_code(walk, pc);
    return java_return_at(walk, step->frame_size - 8, true);
}

RW_INLINE Ending java_keep_compiled(Walk *walk, uint64_t memo_key) {
    if (!rw_is_leaf(walk) && java_is_in_handlers(walk))
        return java_keep_deoptimized(walk);
    // This also fails where user space, finishing a snapshot, finds other code than was there.
    if (java_state(walk)->must_be_planted ||
        (java_state(walk)->called_java && !rw_java_follows_call(walk, java_pc(walk))))
        return ENDING_RUNTIME_LOST;
    bool is_asked = rw_java_keep_code(walk, java_pc(walk));
    RW_TRY(java_measure_compiled(walk));
    if (is_asked && !java_step(walk)->borrowed)
        java_remember_compiled(walk, memo_key);
    return ENDING_STEPPED;
}

// Moves to the caller that the step has found.
RW_FUNCTION Ending rw_java_go_to_caller(Walk *walk, int is_java) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    const JavaStep *step = java_step(walk);
    JavaState *state = java_state(walk);
    bool is_native = !java_is_generated(walk, step->pc);
    if (is_java && is_native)
        return ENDING_RUNTIME_LOST;
    bool is_guess = is_java && !state->called_java;
    state->must_be_planted = is_guess && !java_is_return(walk, step->pc);
    state->called_java = is_java;
    uint64_t fp = step->saved_fp ?: rw_register_or_zero(walk, REGISTER_FP);
    RW_TRY(is_native ? rw_go_on(walk, step->pc, step->sp, 0)
                     : rw_stay_at(walk, step->pc, step->sp));
    if (step->saved_fp)
        rw_give_saved(walk, REGISTER_FP, fp);
    else
        rw_give_register(walk, REGISTER_FP, fp);
    return ENDING_STEPPED;
}

RW_INLINE Ending java_step_stub(Walk *walk) {
    // A virtual thread's outermost thawed frame returns to a stub that thaws more.
    if (java_state(walk)->called_java && !rw_java_follows_call(walk, java_pc(walk)))
        RW_TRY(rw_keep_value(walk, JAVA_FROZEN, 0));
    else
        rw_java_keep_code(walk, java_pc(walk));
    RW_TRY(java_find_stubs_caller(walk));
    return java_is_skeletal(walk) ? ENDING_RUNTIME_LOST : rw_java_go_to_caller(walk, false);
}

RW_INLINE Ending java_step_frame(Walk *walk) {
    JavaStep *step = java_step(walk);
    const JavaState *state = java_state(walk);
    if (java_pc(walk) == java_layout(walk)->call_stub_return)
        return java_leave_call_stub(walk);
    if (java_is_interpreter(walk, java_pc(walk))) {
        RW_TRY(java_find_interpreted(walk));
        if (step->method)
            RW_TRY(java_keep_interpreted(walk));
        return rw_java_go_to_caller(walk, true);
    }
    uint64_t kind = 2 * rw_is_leaf(walk) + state->called_java;
    uint64_t memo_key = java_memo_key(java_life(walk), java_pc(walk), kind);
    const Memo *memo = rw_memo(walk, memo_key);
    step->borrowed = rw_is_leaf(walk) ? rw_java_borrowed_stack(walk) : 0;
    if (memo->key == memo_key && !state->must_be_planted && !step->borrowed &&
        java_recall_compiled(walk, memo->value)) {
        RW_TRY(rw_keep_value(walk, JAVA_COMPILED, java_code_key(walk, java_pc(walk))));
        if (state->called_java && java_layout(walk)->collections && !walk->room.failure)
            java_remember_caller(walk, java_code_key(walk, java_pc(walk)));
    } else {
        walk->steps += 2;
        RW_TRY(rw_java_find_blob(walk));
        if (!step->is_compiled)
            return java_step_stub(walk);
        RW_TRY(java_keep_compiled(walk, memo_key));
    }
    java_take_return(walk, java_sp(walk) + step->reach, step->saved_fp);
    return rw_java_go_to_caller(walk, true);
}

RW_INLINE Ending java_take_step(Walk *walk) {
    JavaState *state = java_state(walk);
    if (java_layout(walk)->state != JAVA_RUNNING)
        return java_layout(walk)->state == JAVA_STARTING ? ENDING_RUNTIME_UNREADY
                                                         : ENDING_RUNTIME_LOST;
    if (!walk->cursor.runtime.steps)
        *state = (JavaState){.age = java_age(walk),
                             .thread = rw_register_or_zero(walk, JAVA_THREAD_REGISTER)};
    if (state->is_astray)
        return ENDING_RUNTIME_LOST;
    Ending ending = java_step_frame(walk);
    if (rw_likely(!ending && walk->cursor.flags & CURSOR_IN_RUNTIME && state->called_java &&
                  !state->must_be_planted))
        rw_java_take_callers(walk);
    if (rw_likely((walk->room.failure ?: ending) != ENDING_RUNTIME_LOST))
        return ending;
    // A step that fails keeps nothing, so this one marks the frames and the next one fails.
    walk->room.failure = 0;
    state->is_astray = true;
    return rw_keep_value(walk, JAVA_ASTRAY, 0);
}

RW_DEFINE_STEPS(java_take_step)
