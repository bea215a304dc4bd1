// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps from a native frame to its caller, by the frame's unwind rule.
#pragma once

#include "generated.h"
#include "returns.h"
#include "slow_paths.h"

RW_INLINE void rw_note_saved(Walk *walk, const Rule *rule, uint64_t base) {
    Cursor *cursor = &walk->cursor;
    // A frameless callee keeps all registers known: assembly may hold its CFA in a caller-saved
    // register while it calls a helper of its own.
    bool is_frameless = rule->cfa_offset == RW_EMPTY_FRAME && rule->cfa_register == REGISTER_SP;
    RegisterSet known =
        cursor->known & (is_frameless ? ~RW_SET_BY_CALL : RW_PRESERVED_MASK | RW_SP_AND_PC);
    RegisterSet in_memory = cursor->in_memory, zero = RW_HIDDEN_ZERO(walk);
#pragma GCC unroll 16
    for (int index = 0; index < SAVED_COUNT; index++) {
        if (rw_saves_no_more(rule, index))
            break;
        int64_t offset = rule->saved[index];
        if (offset == SAVED_UNCHANGED)
            continue;
        RegisterSet bit = RW_BIT(RW_PRESERVED(index)) + zero;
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
#pragma GCC unroll 32
    for (uint32_t number = 0; number < REGISTER_PC; number++)
        cursor->registers[number] = context + rw_signal_slot(number);
    cursor->known = RW_ALL_REGISTERS;
    cursor->in_memory = cursor->known & ~RW_SP_AND_PC;
    rw_move_to(cursor, pc, sp, CURSOR_AT_INSTRUCTION);
    return ENDING_STEPPED;
}

RW_INLINE Ending rw_leave_by_frame_pointer(Walk *walk, const Rule *rule) {
    Cursor *cursor = &walk->cursor;
    uint64_t fp = 0, pc = 0;
    Ending ending = ENDING_STEPPED;
    if (rule->saved[RW_SAVED_FP] == SAVED_LOST || !(cursor->known >> REGISTER_FP & 1))
        return ENDING_NO_RULES;
    RW_TRY(rw_register(walk, &fp, REGISTER_FP));
    // Where a leaf may have no frame at all, its code is looked at wherever it lies.
    if (cursor->flags & CURSOR_AT_INSTRUCTION &&
        (RW_SET_BY_CALL || walk->mapping.frame_bias == FRAME_ANONYMOUS) &&
        rw_leave_unframed(walk, fp, &ending))
        return ending;
    if (!rw_may_be_frame_pointer(cursor, fp))
        return ENDING_NO_RULES;
    RW_TRY(rw_read_return(walk, &pc, fp + 8, fp + 16));
    rw_guess_caller(cursor, pc, fp + 16, fp, true);
    return ENDING_STEPPED;
}

// After a step by the frame pointer, finds the stack pointer that this rule counts from. The frame
// pointer points to this frame's own record, and the rule says where in the frame that is.
RW_FUNCTION Ending rw_settle_sp(Walk *walk, const Rule *rule) {
    uint64_t fp = 0;
    if (!walk || !rule)
        return ENDING_NO_RULES;
    if (rule->kind == RULE_DECLINED || rule->kind == RULE_ROOT || rule->kind == RULE_UNKNOWN ||
        (rule->kind == RULE_OFFSET && rule->cfa_register == REGISTER_FP))
        return ENDING_STEPPED;
    RW_TRY(rw_register(walk, &fp, REGISTER_FP));
    uint64_t sp = fp - rule->saved[RW_SAVED_FP];
    if (rule->kind != RULE_OFFSET || rule->cfa_register != REGISTER_SP ||
        rule->return_offset != rule->saved[RW_SAVED_FP] + 8)
        return ENDING_NO_RULES;
    if (!(rule->flags & RULE_SAVES_FROM_BASE))
        sp -= rule->cfa_offset;
    if (!rw_may_be_frame_pointer(&walk->cursor, sp))
        return ENDING_NO_RULES;
    walk->cursor.registers[REGISTER_SP] = sp;
    walk->cursor.flags &= ~CURSOR_SP_IS_LOW;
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
    uint64_t base = rule->flags & RULE_SAVES_FROM_BASE ? cfa - rule->cfa_offset : cfa;
    uint64_t saved_base = base;
    if (rule->flags & RULE_SAVES_FROM_FRAME_POINTER)
        RW_TRY(rw_register(walk, &saved_base, REGISTER_FP));
    if (rule->flags & RULE_RETURNS_BY_REGISTER)
        RW_TRY(rw_return_in(walk, &pc, rule->other_register, cfa));
    else
        RW_TRY(rw_read_return(walk, &pc, base + rule->return_offset, cfa));

    // CFI may lead to another stack, at any address. A derived rule may only move up the stack.
    bool derived = rule->flags & RULE_IS_DERIVED;
    if ((derived && cfa < sp) || (cfa == sp && pc == cursor->registers[REGISTER_PC]))
        return ENDING_NO_RULES;
    rw_note_saved(walk, rule, saved_base);
    uint32_t interrupted = rule->flags & RULE_INTERRUPTS_CALLER ? CURSOR_AT_INSTRUCTION : 0;
    rw_move_to(cursor, pc, cfa, derived ? CURSOR_UNPROVEN : interrupted);
    if (interrupted)
        rw_undo_faked_call(cursor);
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
    RW_TRY(rw_read_return(walk, &pc, cfa + rule->return_offset, cfa));
    rw_note_saved(walk, rule, cfa);
    rw_move_to(cursor, pc, cfa, 0);
    return ENDING_STEPPED;
}
