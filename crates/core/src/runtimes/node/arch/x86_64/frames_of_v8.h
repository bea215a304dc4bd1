// SPDX-License-Identifier: MIT OR GPL-2.0-only
// V8's frames, by frame-constants.h, and the moments at which its code has none.
#pragma once

#include "runtime.h"

// Below the frame pointer: a context or twice the frame's type, and then a JavaScript frame's
// function. An interpreted one also has its bytecode, and the offset in that at its last call.
#define NODE_CONTEXT 8
#define NODE_CALLEE 16
#define NODE_BYTECODE 32
#define NODE_OFFSET 40
// Above it.
#define NODE_RETURN 8

// kJSFunctionRegister, kInterpreterBytecodeOffsetRegister and kInterpreterBytecodeArrayRegister.
enum { NODE_CALLEE_REGISTER = 5, NODE_OFFSET_REGISTER = 9, NODE_BYTECODE_REGISTER = 12 };

// Where the leaf has its return address, if it has no frame.
typedef struct {
    // One or two addresses to try, else 0.
    uint64_t slot, other_slot;
    // Whether it is about to make a frame.
    uint32_t is_entering;
    Ahead ahead;
} NodeLeaf;

RW_INLINE void node_examine_leaf(Walk *walk, NodeLeaf *leaf, uint64_t fp) {
    Ahead *ahead = &leaf->ahead;
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, walk->mapping.start, walk->mapping.size);
    uint64_t kind = ahead->has_called ? RW_UNTOLD : RW_KIND(ahead->decoded);
    // Tail calls go through rcx, or a table at r13. Other such jumps may be a switch's.
    uint64_t operand = RW_AMOUNT(ahead->decoded);
    bool is_tail_call = kind == RW_JUMPS_INDIRECTLY && (operand == 0xe1 || operand == 0xa5);
    // Before a tail call, a frame ends with no more than a load and an addition.
    bool has_frame = ahead->rise > 0 && fp - sp < (uint64_t)ahead->rise;
    bool is_leaving = (kind == RW_RETURNS || is_tail_call) && !has_frame;
    leaf->is_entering = kind == RW_PUSHES_FP || kind == RW_SETS_FRAME;
    leaf->slot = kind == RW_SETS_FRAME ? sp + 8 : is_leaving || leaf->is_entering ? sp : 0;
    // Code may have pushed what it will pop.
    leaf->other_slot = leaf->slot && ahead->rise > 0 ? leaf->slot + ahead->rise : 0;
}

// Whether the leaf, in a function's compiled code, is in its prologue or its epilogue.
RW_INLINE bool node_is_surely_frameless(const NodeLeaf *leaf) {
    return leaf->is_entering || RW_KIND(leaf->ahead.decoded) == RW_RETURNS;
}
