// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The moments at which V8's code has no frame.
#pragma once

#include "frames_layout.h"

// kJSFunctionRegister, kInterpreterBytecodeOffsetRegister and kInterpreterBytecodeArrayRegister.
enum { NODE_CALLEE_REGISTER = 5, NODE_OFFSET_REGISTER = 9, NODE_BYTECODE_REGISTER = 12 };

// Where the leaf has its return address, if it has no frame.
typedef struct {
    // The leaf's caller, once it is found.
    uint64_t pc, sp;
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

RW_FUNCTION int rw_node_has_return(Walk *walk, uint64_t slot) {
    if (!walk || !slot)
        return false;
    uint64_t pc = rw_stack_word(walk, slot);
    // This spares a read for the commonest other words: small numbers, tagged or not.
    return pc >> 22 && (uint32_t)pc && rw_ends_with_call(rw_guess(walk, pc - 8, 0));
}

// Sets the caller of a leaf that has no frame, and returns whether it has none.
RW_INLINE bool node_find_caller(Walk *walk, NodeLeaf *leaf, uint64_t fp) {
    if (!rw_node_has_return(walk, leaf->slot))
        leaf->slot = rw_node_has_return(walk, leaf->other_slot) ? leaf->other_slot : 0;
    leaf->pc = leaf->slot ? rw_stack_word(walk, leaf->slot) : 0;
    leaf->sp = leaf->slot + 8;
    return leaf->slot;
}
