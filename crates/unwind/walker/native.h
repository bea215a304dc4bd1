// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps from a native frame to its caller, by the frame's unwind rule.
#pragma once

#include "environment.h"
#include "generated.h"
#include "slow_paths.h"

// A frame pointer further than this from the stack pointer is taken for a stray value.
#define RW_FRAME_POINTER_REACH (1 << 20)

// The registers that are known after a step by the frame pointer.
#define RW_FP_SP_AND_PC (1u << REGISTER_FP | RW_SP_AND_PC)

RW_INLINE Ending rw_read_return(Walk *walk, uint64_t *into, uint64_t slot) {
    RW_TRY(rw_read_ahead(walk, into, slot));
    if (rw_unlikely(*into == walk->trampoline && *into)) {
        *into = rw_env_taken_return(walk, slot);
        if (!*into)
            return ENDING_INSIDE_PROBE;
    }
    return ENDING_STEPPED;
}

RW_INLINE void rw_note_saved(Walk *walk, const Rule *rule, uint64_t base) {
    Cursor *cursor = &walk->cursor;
    // A frameless callee keeps all registers known: assembly may hold its CFA in a caller-saved
    // register while it calls a helper of its own.
    bool is_frameless = rule->cfa_offset == RW_EMPTY_FRAME && rule->cfa_register == REGISTER_SP;
    uint32_t known = cursor->known & (is_frameless ? ~0u : RW_PRESERVED_MASK | RW_SP_AND_PC);
    uint32_t in_memory = cursor->in_memory, zero = RW_HIDDEN_ZERO(walk);
#pragma GCC unroll 6
    for (int index = 0; index < SAVED_COUNT; index++) {
        int64_t offset = rule->saved[index];
        if (offset == SAVED_UNCHANGED)
            continue;
        uint32_t bit = (1u << RW_PRESERVED(index)) + zero;
        cursor->registers[RW_PRESERVED(index)] = base + offset;
        in_memory |= bit;
        known = offset == SAVED_LOST ? known & ~bit : known | bit;
    }
    cursor->known = known;
    cursor->in_memory = in_memory;
}

RW_INLINE Ending rw_leave_signal(Walk *walk, const Rule *rule) {
    Cursor *cursor = &walk->cursor;
    uint64_t context = cursor->registers[REGISTER_SP] + rule->cfa_offset, sp = 0, pc = 0;
    RW_TRY(rw_read_ahead(walk, &sp, context + rw_signal_slot(REGISTER_SP)));
    RW_TRY(rw_read_ahead(walk, &pc, context + rw_signal_slot(REGISTER_PC)));
#pragma GCC unroll 16
    for (uint32_t number = 0; number < REGISTER_PC; number++)
        cursor->registers[number] = context + rw_signal_slot(number);
    cursor->known = (1u << REGISTER_COUNT) - 1;
    cursor->in_memory = cursor->known & ~RW_SP_AND_PC;
    rw_move_to(cursor, pc, sp, CURSOR_AT_INSTRUCTION);
    return ENDING_STEPPED;
}

RW_INLINE bool rw_may_be_frame_pointer(const Cursor *cursor, uint64_t fp) {
    return !(fp & 7) && fp - cursor->registers[REGISTER_SP] <= RW_FRAME_POINTER_REACH;
}

RW_INLINE Ending rw_leave_by_frame_pointer(Walk *walk, const Rule *rule) {
    Cursor *cursor = &walk->cursor;
    uint64_t fp = 0, pc = 0, slot = 0;
    if (rule->saved[RW_SAVED_FP] == SAVED_LOST || !(cursor->known >> REGISTER_FP & 1))
        return ENDING_NO_RULES;
    RW_TRY(rw_register(walk, &fp, REGISTER_FP));
    if (cursor->flags & CURSOR_AT_INSTRUCTION && walk->mapping.frame_bias == FRAME_ANONYMOUS)
        slot = rw_unframed_return(walk, fp);
    if (!rw_may_be_frame_pointer(cursor, slot ?: fp))
        return ENDING_NO_RULES;
    // If the frame pointer points below the return address, this function has already changed it,
    // so the caller's value is the one saved on the stack.
    bool is_saved =
        !slot || fp - cursor->registers[REGISTER_SP] < slot - cursor->registers[REGISTER_SP];
    slot = slot ?: fp + 8;
    RW_TRY(rw_read_return(walk, &pc, slot));
    cursor->registers[REGISTER_FP] = is_saved ? slot - 8 : fp;
    cursor->in_memory = is_saved << REGISTER_FP;
    cursor->known = RW_FP_SP_AND_PC;
    rw_move_to(cursor, pc, slot + 8, CURSOR_UNPROVEN);
    return ENDING_STEPPED;
}

RW_INLINE Ending rw_find_cfa(Walk *walk, uint64_t *cfa, const Rule *rule) {
    uint64_t index = 0;
    RW_TRY(rw_register(walk, cfa, rule->cfa_register));
    *cfa += rule->cfa_offset;
    switch (rule->kind) {
    case RULE_OFFSET:
        return ENDING_STEPPED;
    case RULE_PLT:
        if ((int64_t)(walk->cursor.registers[REGISTER_PC] & 15) >= rule->cfa_addend)
            *cfa += 8;
        return ENDING_STEPPED;
    case RULE_DEREF_INDEXED:
        RW_TRY(rw_register(walk, &index, rule->other_register));
        __attribute__((fallthrough));
    case RULE_DEREF:
        RW_TRY(rw_read_word(walk, cfa, *cfa + 8 * index));
        *cfa += rule->cfa_addend;
        return ENDING_STEPPED;
    default:
        return ENDING_COMPLEX_RULE;
    }
}

// Moves the cursor to the caller, by any rule but the root's. If it fails, the cursor stays.
RW_FUNCTION Ending rw_leave_frame(Walk *walk, const Rule *rule) {
    if (!walk || !rule)
        return ENDING_NO_RULES;
    uint64_t result = 0;
    if (rule->flags & RULE_IS_ROOT_IN_CHILD && !rw_register(walk, &result, REGISTER_RESULT) &&
        !result)
        return ENDING_WHOLE;
    switch (rule->kind) {
    case RULE_COMPLEX:
        return ENDING_COMPLEX_RULE;
    case RULE_SIGNAL:
        return rw_leave_signal(walk, rule);
    case RULE_DECLINED:
        return rw_leave_by_frame_pointer(walk, rule);
    }

    Cursor *cursor = &walk->cursor;
    uint64_t cfa = 0, pc = 0, sp = cursor->registers[REGISTER_SP];
    RW_TRY(rw_find_cfa(walk, &cfa, rule));
    uint64_t saved_base = cfa;
    if (rule->flags & RULE_SAVES_FROM_FRAME_POINTER)
        RW_TRY(rw_register(walk, &saved_base, REGISTER_FP));
    if (rule->flags & RULE_RETURNS_BY_REGISTER)
        RW_TRY(rw_register(walk, &pc, rule->other_register));
    else
        RW_TRY(rw_read_return(walk, &pc, cfa + rule->return_offset));

    // CFI may lead to another stack, at any address. A derived rule may only move up the stack.
    bool derived = rule->flags & RULE_IS_DERIVED;
    if ((derived && cfa < sp) || (cfa == sp && pc == cursor->registers[REGISTER_PC]))
        return ENDING_NO_RULES;
    rw_note_saved(walk, rule, saved_base);
    uint32_t interrupted = rule->flags & RULE_INTERRUPTS_CALLER ? CURSOR_AT_INSTRUCTION : 0;
    rw_move_to(cursor, pc, cfa, derived ? CURSOR_UNPROVEN : interrupted);
    return ENDING_STEPPED;
}

// Whether it is the rule of nearly every frame: the stack pointer plus a constant.
RW_INLINE bool rw_is_plain(const Rule *rule) {
    return rule->kind == RULE_OFFSET && !rule->flags && rule->cfa_register == REGISTER_SP &&
           rule->cfa_offset > 0;
}

// As rw_leave_frame, with a plain rule handled in line.
RW_INLINE Ending rw_leave(Walk *walk, const Rule *rule) {
    Cursor *cursor = &walk->cursor;
    if (rw_unlikely(!rw_is_plain(rule)))
        return rule->kind == RULE_ROOT ? ENDING_WHOLE : rw_leave_frame(walk, rule);
    uint64_t cfa = cursor->registers[REGISTER_SP] + rule->cfa_offset, pc = 0;
    RW_TRY(rw_read_return(walk, &pc, cfa + rule->return_offset));
    rw_note_saved(walk, rule, cfa);
    rw_move_to(cursor, pc, cfa, 0);
    return ENDING_STEPPED;
}
