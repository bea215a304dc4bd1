// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The walker: one step finds the frame at the cursor, keeps it, and moves to its caller.
#pragma once

#include "calls.h"
#include "native.h"
#include "rule_cache.h"

// The kernel's limit on a new program's arguments and environment.
#define RW_LARGEST_ARGUMENTS (6 << 20)

// Kept small because the verifier checks each such step, at about a thousand instructions apiece.
#define RW_PLAIN_STEPS_AT_ONCE 32

// Readies a walk whose cursor and frames have been set.
RW_INLINE void rw_begin(Walk *walk) {
    walk->hash = walk->frame_bits = 0;
    walk->has_room = walk->is_capturing = false;
    walk->pending_frame = 0;
    walk->window_reach = 0;
    walk->mapping.size = 0;
    walk->mapping_count = 0;
}

// Mappings are at hand within one walk only, so none is ever stale.
RW_FUNCTION Ending rw_change_mapping(Walk *walk, uint64_t address) {
    if (!walk)
        return ENDING_MAPPING_UNREAD;
    uint32_t count = walk->mapping_count;
    for (uint32_t index = 0; index < MAPPINGS_AT_HAND && index < count; index++) {
        if (rw_is_in(&walk->mappings[index], address)) {
            walk->mapping = walk->mappings[index];
            return ENDING_STEPPED;
        }
    }
    RW_TRY(rw_env_mapping(walk, address));
    RW_OPAQUE(count);
    walk->mappings[count & (MAPPINGS_AT_HAND - 1)] = walk->mapping;
    walk->mapping_count = count + 1;
    return ENDING_STEPPED;
}

// A step that was not from CFI is accepted only if it led to just after a call instruction.
RW_FUNCTION Ending rw_prove_return(Walk *walk, uint64_t pc) {
    uint64_t code = 0;
    if (!walk)
        return ENDING_NO_RULES;
    Ending ending = rw_env_code_before(walk, &code, pc);
    bool is_gone = ending == ENDING_NO_RULES;
    if (!is_gone && (ending || rw_ends_with_call(code)))
        return ending;
    // Generated code may push a return address and jump, as the JVM's interpreter does, or be
    // unreadable because its process has exited. Then a plausible next frame pointer is enough.
    if (walk->mapping.frame_bias != FRAME_ANONYMOUS ||
        (!is_gone && walk->cursor.known != RW_FP_SP_AND_PC))
        return ENDING_NO_RULES;
    RW_TRY(rw_register(walk, &code, REGISTER_FP));
    return rw_may_be_frame_pointer(&walk->cursor, code) ? ENDING_STEPPED : ENDING_NO_RULES;
}

// Whether the rule suggests a fake return address. A fiber's first frame may "return" to the start
// of a function. The byte before that is padding, which has no CFI, or a `ret`, where the frame is
// empty. Real call sites seldom look like either.
RW_INLINE bool rw_may_be_no_caller(const Rule *rule) {
    return rule->flags & RULE_IS_DERIVED || rule->kind == RULE_DECLINED ||
           rule->kind == RULE_UNKNOWN ||
           (rule->kind == RULE_OFFSET && rule->cfa_offset == RW_EMPTY_FRAME);
}

// Whether `pc` is known not to follow a call. The test is skipped once a runtime has been met, and
// in generated code, since both can make up valid return addresses.
RW_FUNCTION int rw_follows_no_call(Walk *walk, uint64_t pc) {
    uint64_t code = 0;
    if (!walk || walk->cursor.runtime.met || walk->mapping.frame_bias == FRAME_ANONYMOUS)
        return false;
    return !rw_env_code_before(walk, &code, pc) && !rw_ends_with_call(code);
}

// The fast path, for steps whose mapping, rule and stack word are all cached. The loop makes no
// calls, since under the kernel's mitigations a return costs more than such a step. Other steps are
// left to rw_step. Moving the window here would make verification quadratic in the step count.
RW_FUNCTION int rw_take_plain_steps(Walk *walk) {
    if (!walk)
        return 0;
    Cursor *cursor = &walk->cursor;
    // Kept in locals: each step depends on the last, and going through memory would add latency.
    uint64_t pc = cursor->registers[REGISTER_PC], sp = cursor->registers[REGISTER_SP];
    uint64_t place = walk->last_rule;
#pragma GCC unroll 1
    RW_UP_TO(walk, RW_PLAIN_STEPS_AT_ONCE) {
        if (!rw_is_in(&walk->mapping, pc - 1))
            break;
        uint64_t frame = pc - 1 + walk->mapping.frame_bias, caller = 0;
        place = rw_find_cached(walk, frame, place);
        const CachedRule *entry = rw_rule_at(walk, place);
        if (rw_unlikely(entry->frame != frame))
            break;
        const Rule *rule = &entry->rule;
        uint64_t cfa = sp + rule->cfa_offset;
        if (!rw_is_plain(rule) || rule->cfa_offset == RW_EMPTY_FRAME ||
            !rw_read_window(walk, &caller, cfa + rule->return_offset) ||
            (caller = rw_unsigned(walk, caller)) == walk->trampoline)
            break;
        if (rw_likely(cursor->frame_count < EXACT_FRAMES))
            rw_append(walk, frame);
        else if (!rw_goes_round(walk, frame))
            break;
        rw_note_saved(walk, rule, cfa);
        pc = caller;
        sp = cfa;
        walk->last_rule = place;
    }
    rw_move_to(cursor, pc, sp, 0);
    return 0;
}

// Offers a frame to the runtime that may claim it. ENDING_RUNTIME_UNREADY means that the runtime
// takes the next step, and ENDING_STEPPED that the frame's native rule applies.
RW_INLINE Ending rw_offer(Walk *walk, CachedRule *entry, uint64_t frame) {
    walk->claimant = walk->cursor.flags & CURSOR_DECLINED ? 0 : rw_env_claimant(walk, frame);
    if (walk->claimant) {
        walk->pending_frame = frame;
        return ENDING_RUNTIME_UNREADY;
    }
    if (rw_is_unlisted(&walk->mapping))
        return ENDING_UNKNOWN_FILE;
    if (entry->rule.kind != RULE_UNKNOWN)
        return ENDING_STEPPED;
    // The entry holds the runtime's claim but no rule. Drop it, so that a later lookup finds the
    // rule that user space is about to derive.
    entry->frame = 0;
    walk->pending_frame = frame;
    return ENDING_UNKNOWN_CODE;
}

// Whether the stack pointer is the one that the process began with, which points at argc and argv.
// musl's entry clears the link register and only jumps on, so it leaves no frame of its own.
RW_FUNCTION int rw_is_initial_stack(Walk *walk) {
    if (!walk)
        return false;
    uint64_t sp = walk->cursor.registers[REGISTER_SP], count = 0, first = 0, last = 0;
    return !rw_read_word(walk, &count, sp) && !rw_read_word(walk, &first, sp + 8) &&
           first - sp < RW_LARGEST_ARGUMENTS && count - 1 < (first - sp) / 8 &&
           (rw_read_word(walk, &last, sp + 8 + 8 * count) || !last);
}

// If the step does not end as ENDING_STEPPED, the cursor is unchanged and the frame is pending.
RW_FUNCTION Ending rw_step(Walk *walk) {
    if (!walk)
        return ENDING_NO_RULES;
    uint32_t flags = walk->cursor.flags;
    bool unproven = flags & CURSOR_UNPROVEN;
    uint64_t pc = walk->cursor.registers[REGISTER_PC];
    // A call may be its function's last instruction, so look up the return address minus one.
    uint64_t address = pc - 1 + (flags & CURSOR_AT_INSTRUCTION);

    if (rw_unlikely(!rw_is_in(&walk->mapping, address))) {
        if (RW_SET_BY_CALL && !pc && !(flags & (CURSOR_AT_INSTRUCTION | CURSOR_SP_IS_LOW)) &&
            rw_is_initial_stack(walk))
            return ENDING_WHOLE;
        if (!pc && !flags)
            return ENDING_NO_CALLER;
        Ending ending = rw_change_mapping(walk, address);
        if (ending)
            return unproven && ending == ENDING_OUTSIDE_CODE ? ENDING_NO_RULES : ending;
    }

    uint64_t frame = address + walk->mapping.frame_bias;
    walk->last_rule = rw_find_cached(walk, frame, walk->last_rule);
    Ending ending = ENDING_STEPPED;
    if (rw_unlikely(rw_rule_at(walk, walk->last_rule)->frame != frame))
        ending = rw_fill_cache(walk, frame);
    CachedRule *entry = rw_rule_at(walk, *(volatile uint32_t *)&walk->last_rule);
    // Code whose rules are not derived yet may prove a signal trampoline, so user space decides.
    bool is_doubtful = ending ? ending == ENDING_NO_RULES
                              : rw_may_be_no_caller(&entry->rule) &&
                                    !(entry->rule.flags & (RULE_IS_PLANTED | RULE_IS_CLAIMED));
    if (rw_unlikely(is_doubtful && !flags) && rw_follows_no_call(walk, pc))
        return ENDING_NO_CALLER;
    if (rw_unlikely(ending)) {
        walk->pending_frame = unproven ? 0 : frame;
        return ending;
    }
    if (rw_unlikely(entry->rule.flags & RULE_IS_PLANTED))
        frame += pc - address;
    else if (rw_unlikely(unproven))
        RW_TRY(rw_prove_return(walk, pc));
    if (RW_RECORD_FLOATS && rw_unlikely(flags & CURSOR_SP_IS_LOW) &&
        (ending = rw_settle_sp(walk, &entry->rule))) {
        walk->pending_frame = frame;
        return ending;
    }

    if (rw_unlikely(entry->rule.flags & RULE_IS_CLAIMED ||
                    (frame & FRAME_ANONYMOUS && walk->mapping.rules)))
        RW_TRY(rw_offer(walk, entry, frame));

    frame = flags & CURSOR_REPLACED ? 0 : frame;
    ending = rw_leave(walk, &entry->rule);
    if (rw_unlikely(ending)) {
        walk->pending_frame = frame;
        return ending;
    }
    if (rw_likely(frame))
        RW_TRY(rw_keep(walk, frame));
    if (!walk->cursor.flags && rw_is_in(&walk->mapping, walk->cursor.registers[REGISTER_PC] - 1))
        rw_take_plain_steps(walk);
    return ENDING_STEPPED;
}
