// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Managed code has unwind data in the format of Windows on x64, on Linux too. Not every method has
// a frame pointer, so that alone would skip callers.
#pragma once

#include "code_map.h"

enum { DOTNET_PUSH, DOTNET_ALLOCATE_LARGE, DOTNET_ALLOCATE, DOTNET_SET_FP };
enum { DOTNET_SAVE = 4, DOTNET_SAVE_FAR, DOTNET_SAVE_XMM = 8, DOTNET_SAVE_XMM_FAR };
enum { DOTNET_SET_FP_FAR = 11, DOTNET_RBP = 5, DOTNET_IS_CHAINED = 4 << 3 };

#define DOTNET_MOST_CODES 32
// jmp rax with REX.W marks a tail call. Without it, a jump through a register is a switch.
#define DOTNET_IS_SWITCH(decoded, code) (RW_AMOUNT(decoded) >> 6 == 3 && ((code)&0xf8) != 0x48)

// Undoes the next operation of a prologue that has run for this many bytes. Returns whether there
// was one.
RW_FUNCTION int rw_dotnet_undo(Walk *walk, uint64_t header, uint64_t offset) {
    if (!walk || dotnet_step(walk)->code_index >= (header >> 16 & 0xff))
        return false;
    DotnetStep *step = dotnet_step(walk);
    uint64_t code = rw_word_at(walk, step->unwind + 4 + 2 * step->code_index);
    uint32_t operation = code >> 8 & 15, operand = code >> 12 & 15, more = code >> 16;
    bool is_large = operation == DOTNET_ALLOCATE_LARGE;
    bool is_far = (is_large && operand) || operation == DOTNET_SAVE_FAR ||
                  operation == DOTNET_SAVE_XMM_FAR || operation == DOTNET_SET_FP_FAR;
    bool has_more = is_large || operation == DOTNET_SAVE || operation == DOTNET_SAVE_XMM;
    step->code_index += is_far ? 3 : has_more ? 2 : 1;
    if ((code & 0xff) > offset)
        return true;
    if (operation == DOTNET_PUSH && operand == DOTNET_RBP)
        step->fp_at = step->return_at;
    if (operation == DOTNET_PUSH)
        step->return_at += 8;
    else if (operation == DOTNET_ALLOCATE)
        step->return_at += 8 * operand + 8;
    else if (is_large)
        step->return_at += is_far ? more : 8 * (uint16_t)more;
    if (operation == DOTNET_SET_FP || operation == DOTNET_SET_FP_FAR) {
        step->is_from_fp = true;
        step->return_at = -16 * (is_far ? more : header >> 28 & 15);
    }
    return true;
}

// Sets the frame for a leaf that is about to return or to make a tail call. Returns whether it is.
RW_INLINE bool dotnet_is_leaving(Walk *walk) {
    DotnetStep *step = dotnet_step(walk);
    Ahead *ahead = &step->ahead;
    ahead->pc = walk->cursor.registers[REGISTER_PC];
    rw_look_ahead(walk, ahead, step->start, step->size);
    uint32_t kind = RW_KIND(ahead->decoded);
    bool is_tail =
        kind == RW_JUMPS || (kind == RW_JUMPS_INDIRECTLY &&
                             !DOTNET_IS_SWITCH(ahead->decoded, rw_guess(walk, ahead->pc, 0)));
    if (ahead->has_called || (kind != RW_RETURNS && kind != RW_POPS_FP && !is_tail))
        return false;
    step->is_from_fp = false;
    step->fp_at = kind == RW_POPS_FP ? ahead->rise : -1;
    step->return_at = ahead->rise + (kind == RW_POPS_FP ? 8 : 0);
    return true;
}

RW_INLINE Ending dotnet_measure_frame(Walk *walk) {
    DotnetStep *step = dotnet_step(walk);
    if (rw_is_leaf(walk) && dotnet_is_leaving(walk))
        return ENDING_STEPPED;
    uint64_t header = dotnet_number_at(walk, step->unwind);
    uint64_t offset = walk->cursor.registers[REGISTER_PC] - step->start;
    step->return_at = step->is_from_fp = step->code_index = 0;
    step->fp_at = -1;
#pragma GCC unroll 1
    for (int count = 0; count < DOTNET_MOST_CODES; count++) {
        if (!rw_dotnet_undo(walk, header, offset))
            return header & DOTNET_IS_CHAINED ? ENDING_RUNTIME_LOST : ENDING_STEPPED;
    }
    return ENDING_RUNTIME_LOST;
}

// Managed code may have used the other registers that calls preserve.
RW_INLINE Ending dotnet_return(Walk *walk) {
    const DotnetStep *step = dotnet_step(walk);
    uint64_t base = walk->cursor.registers[REGISTER_SP];
    if (step->is_from_fp)
        RW_TRY(rw_register(walk, &base, REGISTER_FP));
    if (base + step->return_at < walk->cursor.registers[REGISTER_SP])
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_return_through(walk, base + step->return_at));
    walk->cursor.known &= RW_SP_AND_PC | 1u << REGISTER_FP;
    if (step->fp_at != -1)
        rw_give_saved(walk, REGISTER_FP, base + step->fp_at);
    return ENDING_STEPPED;
}
