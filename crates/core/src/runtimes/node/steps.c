// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks V8's frames by the frame pointer. A JavaScript frame is known by the function that it
// holds. Its pc only adds a line and inlined functions, and user space checks that the two agree.
// So a doubtful pc can cost detail, but gives no wrong name.

#include "abi.h"
#include "frames_of_v8.h"

#define NODE_FRAME_REACH (1 << 20)
#define NODE_TYPES 64
#define NODE_NO_LITERAL 0xffffffff
// Offsets in bytecode are below this.
#define NODE_BYTECODE_LIMIT (1 << 24)
// The most frames that are captured for a snapshot.
#define NODE_FRAMES_CAPTURED 1024

typedef struct {
    // The leaf's registers, while it has no frame: the interpreter's handlers run like that.
    uint64_t bytecode, offset;
    // In a capture, the next frame.
    uint64_t fp;
    uint8_t is_under_leaf;
} NodeState;

typedef struct {
    // The frame at the cursor, as the walker packs it, and the frame pointer.
    uint64_t frame, fp;
    NodeLeaf leaf;
} NodeStep;

#define node_state(walk) rw_state_as(NodeState, walk)
#define node_step(walk) rw_variables_as(NodeStep, walk)
#define node_layout(walk) rw_constants_as(NodeLayout, walk)
#define node_question(walk) RW_VIEW(NodeQuestion, (walk)->room.bytes)
#define node_pc(walk) (walk)->cursor.registers[REGISTER_PC]
#define node_sp(walk) (walk)->cursor.registers[REGISTER_SP]

RW_INLINE bool node_is_object(uint64_t word) { return (word & 7) == 1 && rw_may_be_address(word); }

RW_INLINE bool node_is_generated(const Walk *walk) {
    return node_step(walk)->frame & FRAME_ANONYMOUS;
}

// Begins a question about a function. A collection may have moved it, but then the old copy is
// intact until the stack has been updated.
RW_FUNCTION int rw_node_identify(Walk *walk, uint64_t function, int is_guess) {
    if (!walk)
        return false;
    const NodeLayout *layout = node_layout(walk);
    NodeQuestion *question = node_question(walk);
    question->shared = is_guess ? rw_guess(walk, function, layout->function_shared)
                                : rw_word_at(walk, function + layout->function_shared);
    if (!node_is_object(question->shared))
        return false;
    // A builtin's parts are read-only, and their pages may be absent.
    uint64_t script = rw_guess(walk, question->shared, layout->shared_script);
    question->marks[0] = node_is_object(script) ? rw_guess(walk, script, layout->script_id) : 0;
    // An ID is a small integer, whose low half is 0.
    if (rw_unlikely((uint32_t)question->marks[0]))
        question->marks[0] =
            rw_guess(walk, rw_guess(walk, script, NODE_DEBUG_SCRIPT - 1), layout->script_id);
    // The number may end its object and its mapping, so the word that is read ends with it.
    question->marks[1] = rw_guess(walk, question->shared, layout->shared_literal - 4) >> 32;
    return true;
}

// Completes the question, and keeps its key.
RW_FUNCTION Ending rw_node_keep(Walk *walk, uint32_t tag, uint64_t place) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    NodeQuestion *question = node_question(walk);
    bool is_code = tag == NODE_COMPILED || tag == NODE_ENTERING;
    question->tag = tag;
    question->is_leaf = is_code && rw_is_leaf(walk);
    question->place = place;
    question->code[0] = is_code ? rw_guess(walk, place - 8, 0) : 0;
    question->code[1] = is_code ? rw_guess(walk, place, 0) : 0;
    uint64_t key = walk->cursor.address_space;
#pragma GCC unroll 8
    for (uint32_t index = 0; index < sizeof(*question) / 8; index++)
        key = rw_mix(key, walk->room.bytes[index]);
    key &= RW_ITEM_VALUE_MASK;
    rw_ask(walk, key, sizeof(*question));
    return rw_keep_value(walk, tag, key);
}

// Keeps the function of a JavaScript frame. `has_pc` says that the cursor's pc belongs to it.
RW_INLINE Ending node_keep_function(Walk *walk, uint64_t function, bool has_pc) {
    const NodeState *state = node_state(walk);
    const NodeStep *step = node_step(walk);
    if (!rw_node_identify(walk, function, false))
        return ENDING_RUNTIME_LOST;
    if (node_question(walk)->marks[1] == NODE_NO_LITERAL) {
        if (has_pc && !node_is_generated(walk))
            RW_TRY(rw_keep(walk, step->frame));
        return rw_node_keep(walk, NODE_BUILTIN, 0);
    }
    if (has_pc && node_is_generated(walk))
        return rw_node_keep(walk, NODE_COMPILED, node_pc(walk));
    uint64_t offset = 0;
    if (step->fp - node_sp(walk) < NODE_OFFSET) {
        // The interpreter is building the frame.
    } else if (state->is_under_leaf) {
        offset =
            rw_stack_word(walk, step->fp - NODE_BYTECODE) == state->bytecode ? state->offset : 0;
    } else {
        // A small integer, which lies in the upper half of its word.
        offset = rw_stack_word(walk, step->fp - NODE_OFFSET);
        offset = (uint32_t)offset ? 0 : offset >> 32;
    }
    offset = offset < NODE_BYTECODE_LIMIT ? offset : 0;
    return rw_node_keep(walk, offset ? NODE_INTERPRETED : NODE_FUNCTION, offset);
}

// Moves to a caller. Unless that is known to be V8's, the walker decides whose it is.
RW_FUNCTION Ending rw_node_return(Walk *walk, uint64_t pc, uint64_t sp, uint64_t fp, int is_inner) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    RW_TRY(is_inner ? rw_stay_at(walk, pc, sp) : rw_go_on(walk, pc, sp, RW_ABOVE_RECORD));
    rw_give_register(walk, REGISTER_FP, fp);
    return ENDING_STEPPED;
}

// Keeps the frame at the frame pointer, and leaves it.
RW_INLINE Ending node_leave_frame(Walk *walk, bool has_pc) {
    const NodeStep *step = node_step(walk);
    uint64_t fp = step->fp, size = fp - node_sp(walk);
    if (fp & 7 || size >= NODE_FRAME_REACH)
        return ENDING_RUNTIME_LOST;
    uint64_t function = size < NODE_CALLEE ? 0 : rw_stack_word(walk, fp - NODE_CALLEE);
    uint64_t context = size < NODE_CONTEXT ? 0 : rw_stack_word(walk, fp - NODE_CONTEXT);
    uint64_t type = context & 1 || context >= 2 * NODE_TYPES ? 0 : context / 2;
    bool is_javascript = node_is_object(context) && node_is_object(function);
    if (is_javascript) {
        RW_TRY(node_keep_function(walk, function, has_pc));
    } else if (has_pc && (!node_is_generated(walk) || node_layout(walk)->wasm_types >> type & 1)) {
        RW_TRY(rw_keep(walk, step->frame));
    } else if (has_pc && type == node_layout(walk)->regexp_type) {
        RW_TRY(rw_keep_value(walk, NODE_REGEXP, 0));
    }
    node_state(walk)->is_under_leaf = false;
    bool is_inner = is_javascript || node_layout(walk)->inner_types >> type & 1;
    uint64_t pc = rw_unsigned(walk, rw_stack_word(walk, fp + NODE_RETURN));
    return rw_node_return(walk, pc, fp + NODE_RETURN + 8, rw_stack_word(walk, fp), is_inner);
}

RW_INLINE Ending node_leave_leaf(Walk *walk, bool *has_left, bool *has_pc) {
    NodeState *state = node_state(walk);
    NodeStep *step = node_step(walk);
    NodeLeaf *leaf = &step->leaf;
    state->bytecode = rw_register_or_zero(walk, NODE_BYTECODE_REGISTER);
    state->offset = rw_register_or_zero(walk, NODE_OFFSET_REGISTER);
    state->is_under_leaf = true;
    node_examine_leaf(walk, leaf, step->fp);
    if (!node_is_generated(walk)) {
        // The frame at the frame pointer may be a builtin's own, or its caller's.
        RW_TRY(rw_keep(walk, step->frame));
    } else if (!node_is_surely_frameless(leaf) && step->fp - node_sp(walk) >= NODE_CALLEE) {
        return ENDING_STEPPED;
    } else if (leaf->is_entering || !node_is_surely_frameless(leaf)) {
        if (rw_node_identify(walk, rw_register_or_zero(walk, NODE_CALLEE_REGISTER), true))
            RW_TRY(rw_node_keep(walk, NODE_ENTERING, node_pc(walk)));
    }
    *has_pc = false;
    *has_left = node_find_caller(walk, leaf, step->fp);
    return *has_left ? rw_node_return(walk, leaf->pc, leaf->sp, step->fp, false) : ENDING_STEPPED;
}

// Node's own code keeps frame pointers, and other code mostly leaves the register alone.
RW_INLINE Ending node_capture(Walk *walk) {
    NodeState *state = node_state(walk);
    uint64_t fp = walk->cursor.runtime.steps ? state->fp : rw_register_or_zero(walk, REGISTER_FP);
    if (fp & 7 || fp < node_sp(walk) || walk->cursor.runtime.steps >= NODE_FRAMES_CAPTURED)
        return ENDING_WHOLE;
    uint64_t function = rw_stack_word(walk, fp - NODE_CALLEE);
    if (node_is_object(function) && node_is_object(rw_stack_word(walk, fp - NODE_CONTEXT)))
        rw_node_identify(walk, function, true);
    state->fp = rw_stack_word(walk, fp);
    return state->fp - fp - 1 < NODE_FRAME_REACH ? ENDING_STEPPED : ENDING_WHOLE;
}

RW_INLINE Ending node_take_step(Walk *walk) {
    NodeStep *step = node_step(walk);
    if (!node_layout(walk)->is_understood)
        return ENDING_RUNTIME_LOST;
    if (rw_is_capturing(walk))
        return node_capture(walk);
    step->frame = 0;
    Ending ending = rw_place(walk, &step->frame, node_pc(walk) - !rw_is_leaf(walk));
    // A mapping of generated code that has just grown is V8's all the same.
    if (ending && !node_is_generated(walk))
        return ending;
    step->fp = rw_register_or_zero(walk, REGISTER_FP);
    bool has_left = false, has_pc = true;
    if (rw_is_leaf(walk))
        RW_TRY(node_leave_leaf(walk, &has_left, &has_pc));
    return has_left ? ENDING_STEPPED : node_leave_frame(walk, has_pc);
}

RW_DEFINE_STEPS(node_take_step)
