// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The locator for Go. It is called for the functions in Go's runtime that switch stacks, and finds
// the caller on the other stack. Offsets that differ between releases come from user space, which
// reads them from those functions' machine code.
#pragma once

#include "../locator.h"

// Offsets in `g` and `m` that every release has kept.
#define GO_STACK_LOW 0
#define GO_STACK_HIGH 8
#define GO_M 48
#define GO_SAVED_SP 56
#define GO_SAVED_PC 64
#define GO_M_G0 0

#define GO_RET 0xc3

// The state words: whether the walk has passed schedule(), and where on g0's stack the next
// cgocallback frame is.
enum { GO_SCHEDULING, GO_NEXT_CALLBACK };

// Returns through the return address in `slot`.
RW_INLINE int rw_go_return(rootward_walk walk, uint64_t slot) {
    return rootward_go_on(walk, rootward_read(walk, slot), slot + 8);
}

// The thread's `m`, or 0 in a thread that C made.
RW_FUNCTION uint64_t rw_go_machine(rootward_walk walk, uint64_t offset, uint64_t offset_at) {
    uint64_t g = rw_thread_pointer() + (offset_at ? rootward_read(walk, offset_at) : offset);
    g = rootward_read(walk, g);
    return g ? rootward_read(walk, g + GO_M) : 0;
}

// crosscall2 is entered from C, and saves C's registers at the top of its frame.
RW_FUNCTION int rw_go_back_to_c(rootward_walk walk) {
    uint64_t end = rootward_frame_end(walk);
    if (!end)
        return ROOTWARD_NATIVE;
    rootward_set_register(walk, ROOTWARD_RBP, rootward_read(walk, end - 16));
    for (int number = ROOTWARD_R12; number <= ROOTWARD_R15; number++)
        rootward_set_register(walk, number, rootward_read(walk, end - 48 + 8 * (number - 12)));
    rootward_set_register(walk, ROOTWARD_RBX, rootward_read(walk, end - 56));
    return rw_go_return(walk, end - 8);
}

// A callback may move the goroutine's stack, so asmcgocall saves `g` and the depth in that stack.
// If it did not switch stacks, it saves 0 and the stack pointer. See runtime/asm_amd64.s.
RW_FUNCTION int rw_go_leave_c(rootward_walk walk, uint64_t saved_at, uint64_t frame_size) {
    uint64_t g = rootward_read(walk, saved_at), sp = rootward_read(walk, saved_at - 8);
    if (g)
        sp = rootward_read(walk, g + GO_STACK_HIGH) - sp;
    return rw_go_return(walk, sp + frame_size);
}

// cgocallback has a frame on the goroutine's stack and one on g0's. The first word of the latter is
// g0's previous saved sp, which leads to the next outer callback.
RW_FUNCTION int rw_go_leave_callback(rootward_walk walk, uint64_t g0, uint64_t frame_size) {
    uint64_t sp = rootward_state(walk, GO_NEXT_CALLBACK) ?: rootward_read(walk, g0 + GO_SAVED_SP);
    rootward_set_state(walk, GO_NEXT_CALLBACK, rootward_read(walk, sp));
    return rw_go_return(walk, sp + frame_size);
}

// The index of the stack-switching function that holds this ELF address, or GO_FUNCTIONS.
RW_FUNCTION uint32_t rw_go_function(Walk *walk, uint64_t address) {
    for (uint32_t index = 0; walk && index < GO_FUNCTIONS; index++) {
        const uint64_t *function = &walk->room.constants[2 * index];
        if (address - function[0] < (uint16_t)function[1])
            return index;
    }
    return GO_FUNCTIONS;
}

// Steps out of a function that is still on its caller's stack.
RW_FUNCTION int rw_go_leave_in_place(Walk *state, uint64_t offset, uint64_t shape) {
    if (!state)
        return ROOTWARD_LOST;
    rootward_walk walk = state->process;
    uint64_t sp = state->cursor.registers[REGISTER_SP];
    if (!offset || (uint8_t)rootward_read(walk, state->cursor.registers[REGISTER_PC]) == GO_RET)
        if (state->cursor.flags & CURSOR_AT_INSTRUCTION)
            return rw_go_return(walk, sp);
    // An epilogue may free a frame of more than one word in two steps, so a leaf's sp is ambiguous.
    uint8_t frame_size = shape >> GO_FRAME_SIZE_SHIFT;
    if (state->cursor.flags & CURSOR_AT_INSTRUCTION && frame_size > 8)
        return ROOTWARD_LOST;
    return rw_go_return(walk, sp + frame_size);
}

RW_FUNCTION int rw_go_locate(Walk *state) {
    if (!state)
        return ROOTWARD_LOST;
    const Cursor *cursor = &state->cursor;
    const uint64_t *constants = state->room.constants;
    rootward_walk walk = state->process;
    bool is_leaf = cursor->flags & CURSOR_AT_INSTRUCTION;
    uint64_t offset = cursor->registers[REGISTER_PC] - cursor->runtime.load_bias;
    uint64_t function = rw_go_function(state, offset - !is_leaf);
    RW_OPAQUE(function);
    if (function >= GO_FUNCTIONS)
        return ROOTWARD_NATIVE;
    offset -= constants[2 * function];
    uint64_t shape = constants[2 * function + 1];
    uint8_t frame_size = shape >> GO_FRAME_SIZE_SHIFT;
    uint16_t mark = shape >> GO_MARK_SHIFT;

    switch (function) {
    case GO_SCHEDULE:
        rootward_set_state(walk, GO_SCHEDULING, true);
        return ROOTWARD_NATIVE;
    case GO_CROSSCALL:
        return is_leaf ? ROOTWARD_NATIVE : rw_go_back_to_c(walk);
    case GO_NANOTIME:
    case GO_NOW:
        if (offset < mark)
            return rw_go_leave_in_place(state, offset, shape);
        return rw_go_return(walk, rootward_register(walk, ROOTWARD_R12) + frame_size);
    }

    uint64_t at = constants[GO_G_OFFSET_AT];
    uint64_t m =
        rw_go_machine(walk, constants[GO_G_OFFSET], at ? at + cursor->runtime.load_bias : 0);
    uint64_t g = m ? rootward_read(walk, m + constants[GO_M_CURRENT]) : 0;
    bool on_goroutine = g &&
                        cursor->registers[REGISTER_SP] >= rootward_read(walk, g + GO_STACK_LOW) &&
                        cursor->registers[REGISTER_SP] < rootward_read(walk, g + GO_STACK_HIGH);
    if (function == GO_CALLBACK && on_goroutine)
        return is_leaf ? ROOTWARD_LOST
                       : rw_go_leave_callback(walk, rootward_read(walk, m + GO_M_G0), frame_size);
    if (function == GO_CALLBACK || on_goroutine || !offset)
        return rw_go_leave_in_place(state, offset, shape);
    if (function == GO_CGOCALL)
        return is_leaf ? ROOTWARD_LOST
                       : rw_go_leave_c(walk, cursor->registers[REGISTER_SP] + mark, frame_size);
    // The scheduler runs on behalf of no goroutine: the one that it has picked is not its caller.
    if (function == GO_MCALL || rootward_state(walk, GO_SCHEDULING) || (!g && !is_leaf))
        return ROOTWARD_ROOT;

    // That leaves systemstack and morestack, which both switch to g0's saved stack pointer.
    if (!g || cursor->registers[REGISTER_SP] !=
                  rootward_read(walk, rootward_read(walk, m + GO_M_G0) + GO_SAVED_SP))
        return ROOTWARD_LOST;
    uint64_t sp = rootward_read(walk, g + GO_SAVED_SP);
    if (!sp)
        return ROOTWARD_LOST;
    if (function == GO_MORESTACK)
        return rootward_go_on(walk, rootward_read(walk, g + GO_SAVED_PC), sp);
    return rw_go_return(walk, sp + frame_size);
}
