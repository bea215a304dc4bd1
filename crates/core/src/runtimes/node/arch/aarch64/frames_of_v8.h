// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The moments at which V8's code has no frame.
#pragma once

#include "frames_layout.h"

// kJSFunctionRegister, kInterpreterBytecodeOffsetRegister and kInterpreterBytecodeArrayRegister.
enum { NODE_CALLEE_REGISTER = 1, NODE_OFFSET_REGISTER = 19, NODE_BYTECODE_REGISTER = 20 };

typedef struct {
    // The leaf's caller, if it has no frame. Else 0.
    uint64_t pc, sp;
    // Whether it is about to make a frame.
    uint32_t is_entering;
    Ahead ahead;
} NodeLeaf;

RW_INLINE void node_examine_leaf(Walk *walk, NodeLeaf *leaf, uint64_t fp) {
    Ahead *ahead = &leaf->ahead;
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, walk->mapping.start, walk->mapping.size);
    if (ahead->has_called)
        ahead->decoded = RW_UNTOLD;
    leaf->is_entering =
        RW_KIND(ahead->decoded) == RW_SAVES_LINK || RW_KIND(ahead->decoded) == RW_SETS_FRAME;
}

// Whether the leaf, in a function's compiled code, is in its prologue or its epilogue.
RW_INLINE bool node_is_surely_frameless(const NodeLeaf *leaf) {
    return leaf->is_entering || RW_KIND(leaf->ahead.decoded) == RW_RETURNS;
}

// Sets the caller of a leaf that has no frame, and returns whether it has none.
RW_INLINE bool node_find_caller(Walk *walk, NodeLeaf *leaf, uint64_t fp) {
    leaf->pc = rw_unsigned(walk, rw_register_or_zero(walk, REGISTER_LINK));
    leaf->sp = walk->cursor.registers[REGISTER_SP];
    // After a call of its own, a builtin's link register points into the builtins. So one that
    // points elsewhere is its caller's, which a frame of its own would hold too.
    bool is_unsaved = !rw_is_in(&walk->mapping, leaf->pc) &&
                      walk->mapping.frame_bias != FRAME_ANONYMOUS &&
                      rw_unsigned(walk, rw_guess(walk, fp, NODE_RETURN)) != leaf->pc;
    return (is_unsaved || node_is_surely_frameless(leaf)) &&
           rw_ends_with_call(rw_guess(walk, leaf->pc - 8, 0));
}
