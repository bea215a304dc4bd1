// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Defines what rootward_locator.h declares. A `rootward_walk` is the number of a scratch slot.
#pragma once

#include "rootward_locator.h"
#include "runtime.h"

// The most calls of a locator for one native frame.
#define RW_LOCATOR_STEPS 16384
// The most API calls that a locator may make each time, which keeps it well under a millisecond.
#define RW_LOCATOR_USES 2048
#define RW_GO_ON (ROOTWARD_LOST + 1)

// The runtime's state words: the locator's own four, a bit mask of the labels given, and (at 6 and
// 7) the position and status of the rootward_array or rootward_list iterator.
#define RW_LOCATOR_WORDS 4
#define RW_PLACE 6
#define RW_PLACE_IS 7
enum { RW_UNSET, RW_CURRENT, RW_PASSED };

RW_INLINE bool rw_may_use_one_more(struct rw_scratch *scratch) {
    if (rw_unlikely(++scratch->call.uses > RW_LOCATOR_USES))
        scratch->call.failure = ENDING_OVER_BUDGET;
    return !scratch->call.failure;
}

// Starts each API function: finds the walk, or returns 0 if this call of the locator has failed.
#define RW_CALL(slot)                                                                              \
    struct rw_scratch *scratch = rw_scratch_at(slot);                                              \
    if (!scratch || scratch->call.failure || !rw_may_use_one_more(scratch))                        \
        return 0;                                                                                  \
    Walk *walk __attribute__((unused)) = &scratch->walk

RW_INLINE uint64_t rw_unless(struct rw_scratch *scratch, Ending failure, const uint64_t *value) {
    scratch->call.failure = failure;
    return failure ? 0 : *value;
}

RW_INLINE int rw_outcome(struct rw_scratch *scratch, Ending failure) {
    scratch->call.failure = failure;
    return 0;
}

RW_INLINE uint32_t rw_kind_of_name(const Walk *walk, uint32_t name) {
    return name < LOCATOR_NAMES ? walk->room.constants[LOCATOR_NAMES] >> 4 * name & 15 : 0;
}

RW_FUNCTION rootward_word rootward_read(rootward_walk slot, rootward_word address) {
    RW_CALL(slot);
    uint64_t word = 0;
    return rw_unless(scratch, rw_peek(walk, &word, address), &word);
}

RW_INLINE uint64_t rw_thread_pointer(void) { return bpf_get_current_task_btf()->thread.fsbase; }

// glibc's dynamic thread vector (DTV) has 16 bytes for each module, with its length at index -1.
RW_INLINE uint64_t rw_thread_block(rootward_walk slot, uint64_t module) {
    uint64_t vector = rootward_read(slot, rw_thread_pointer() + 8);
    if (module > rootward_read(slot, vector - 16))
        return 0;
    uint64_t block = rootward_read(slot, vector + 16 * module);
    return block == ~0ull ? 0 : block;
}

RW_FUNCTION rootward_word rootward_address(rootward_walk slot, int symbol) {
    RW_CALL(slot);
    uint64_t value = walk->room.constants[symbol & (LOCATOR_NAMES - 1)], block = 0;
    uint64_t entry = walk->cursor.runtime.load_bias + (value >> 32);
    switch (rw_kind_of_name(walk, symbol)) {
    case NAME_ADDRESS:
        return walk->cursor.runtime.load_bias + value;
    case NAME_TLS_FIXED:
        return rw_thread_pointer() + value;
    case NAME_TLS_BY_OFFSET:
        return rw_thread_pointer() + rootward_read(slot, entry) + (int32_t)value;
    case NAME_TLS_BY_MODULE:
        block = rw_thread_block(slot, rootward_read(slot, entry));
        return block ? block + (uint32_t)value : 0;
    }
    return rw_outcome(scratch, ENDING_RUNTIME_LOST);
}

RW_FUNCTION rootward_word rootward_register(rootward_walk slot, int number) {
    RW_CALL(slot);
    uint64_t value = 0;
    return rw_unless(scratch, rw_register(walk, &value, (uint32_t)number), &value);
}

RW_FUNCTION rootward_word rootward_frame_end(rootward_walk slot) {
    RW_CALL(slot);
    return walk->cursor.runtime.frame_end;
}

RW_FUNCTION rootward_word rootward_array(rootward_walk slot, rootward_word outermost,
                                         rootward_word count, long long stride) {
    RW_CALL(slot);
    uint64_t *state = walk->cursor.runtime.state;
    if (state[RW_PLACE_IS] == RW_UNSET)
        state[RW_PLACE] = count;
    else if (state[RW_PLACE_IS] == RW_PASSED && state[RW_PLACE])
        state[RW_PLACE]--;
    state[RW_PLACE_IS] = RW_CURRENT;
    scratch->call.took_entry = true;
    return state[RW_PLACE] ? outermost + (state[RW_PLACE] - 1) * stride : 0;
}

RW_FUNCTION rootward_word rootward_list(rootward_walk slot, rootward_word innermost,
                                        long long caller_offset) {
    RW_CALL(slot);
    uint64_t *state = walk->cursor.runtime.state;
    if (state[RW_PLACE_IS] == RW_UNSET)
        state[RW_PLACE] = innermost;
    else if (state[RW_PLACE_IS] == RW_PASSED && state[RW_PLACE])
        state[RW_PLACE] = rootward_read(slot, state[RW_PLACE] + caller_offset);
    state[RW_PLACE_IS] = RW_CURRENT;
    scratch->call.took_entry = true;
    return state[RW_PLACE];
}

RW_FUNCTION rootward_word rootward_state(rootward_walk slot, int index) {
    RW_CALL(slot);
    return walk->cursor.runtime.state[index & (RW_LOCATOR_WORDS - 1)];
}

RW_FUNCTION int rootward_set_state(rootward_walk slot, int index, rootward_word value) {
    RW_CALL(slot);
    walk->cursor.runtime.state[index & (RW_LOCATOR_WORDS - 1)] = value;
    return rw_outcome(scratch, (uint32_t)index < RW_LOCATOR_WORDS ? 0 : ENDING_RUNTIME_LOST);
}

RW_INLINE Ending rw_keep_place(Walk *walk, uint64_t address) {
    uint64_t frame = 0;
    RW_TRY(rw_place(walk, &frame, address));
    return rw_keep(walk, frame);
}

// Whether to go on without a string whose page is absent. A name is often a constant that the
// target never reads. If the walk cannot fault it in, the name is dropped and the stack is kept.
RW_INLINE bool rw_does_without_text(struct rw_scratch *scratch, Ending ending, uint64_t address) {
    if (ending != ENDING_PAGE_ABSENT)
        return false;
    bool will_resume = scratch->may_sleep || rw_config.deferral == DEFERRAL_TASK_WORK ||
                       rw_config.deferral == DEFERRAL_SYSCALL_EXIT;
    return !(address && rw_config.pages_in && will_resume && rw_resumes_before_user_mode(scratch));
}

RW_INLINE Ending rw_keep_string(struct rw_scratch *scratch, uint32_t naming, uint64_t address) {
    Walk *walk = &scratch->walk;
    Ending ending = rw_keep_text(walk, naming, address, TEXT_SIZE);
    return rw_does_without_text(scratch, ending, address) ? rw_keep_value(walk, naming, address)
                                                          : ending;
}

RW_FUNCTION int rootward_frame(rootward_walk slot, int naming, rootward_word value) {
    RW_CALL(slot);
    scratch->call.kept_frame = true;
    switch (rw_kind_of_name(walk, naming)) {
    case NAME_FRAME_BY_ADDRESS:
        return rw_outcome(scratch, rw_keep_place(walk, value));
    case NAME_FRAME_BY_STRING:
        return rw_outcome(scratch, rw_keep_string(scratch, naming, value));
    case NAME_FRAME_BY_MAP:
        return rw_outcome(scratch, rw_keep_value(walk, naming, value));
    }
    return rw_outcome(scratch, ENDING_RUNTIME_LOST);
}

// A label takes a frame's slot, and a locator may set it on every call, so only the first is kept.
RW_INLINE bool rw_is_new_label(struct rw_scratch *scratch, uint32_t label) {
    uint64_t *given = &scratch->walk.cursor.runtime.state[RW_LOCATOR_WORDS], before = *given;
    if (rw_kind_of_name(&scratch->walk, label) != NAME_LABEL)
        return rw_outcome(scratch, ENDING_RUNTIME_LOST);
    *given |= 1ull << label;
    return *given != before;
}

RW_FUNCTION int rootward_label(rootward_walk slot, int label, rootward_word number) {
    RW_CALL(slot);
    return rw_is_new_label(scratch, label) &&
           rw_outcome(scratch, rw_label_value(walk, label, number));
}

RW_FUNCTION int rootward_label_string(rootward_walk slot, int label, rootward_word address) {
    RW_CALL(slot);
    if (!rw_is_new_label(scratch, label))
        return 0;
    Ending ending = rw_label_text(walk, label, address, TEXT_SIZE);
    return rw_outcome(scratch, rw_does_without_text(scratch, ending, address) ? 0 : ending);
}

RW_FUNCTION int rootward_set_register(rootward_walk slot, int number, rootward_word value) {
    RW_CALL(slot);
    scratch->call.registers[number & 15] = value;
    scratch->call.known |= 1u << (number & 15);
    return rw_outcome(scratch, (uint32_t)number < REGISTER_PC ? 0 : ENDING_RUNTIME_LOST);
}

RW_FUNCTION int rootward_go_on(rootward_walk slot, rootward_word return_address, rootward_word sp) {
    RW_CALL(slot);
    scratch->call.registers[REGISTER_PC] = return_address;
    scratch->call.registers[REGISTER_SP] = sp;
    scratch->call.known |= RW_SP_AND_PC;
    return RW_GO_ON;
}

RW_INLINE Ending rw_act_on_verdict(struct rw_scratch *scratch, int verdict) {
    Walk *walk = &scratch->walk;
    Cursor *cursor = &walk->cursor;
    RW_TRY(scratch->call.failure);
    if (scratch->call.took_entry && (scratch->call.kept_frame || verdict == ROOTWARD_AGAIN))
        cursor->runtime.state[RW_PLACE_IS] = RW_PASSED;
    if (verdict == ROOTWARD_NATIVE)
        return rw_decline(walk);
    if (verdict == ROOTWARD_AGAIN)
        return cursor->runtime.steps < RW_LOCATOR_STEPS ? ENDING_STEPPED : ENDING_OVER_BUDGET;
    // A zero return address may mark a fiber's root, but from a locator it is an error.
    bool goes_on = verdict == RW_GO_ON && scratch->call.known >> REGISTER_PC &&
                   scratch->call.registers[REGISTER_PC];
    if (!goes_on && verdict != ROOTWARD_ROOT)
        return ENDING_RUNTIME_LOST;
    uint64_t pc = cursor->registers[REGISTER_PC];
    RW_TRY(rw_keep_place(walk, pc - 1 + (cursor->flags & CURSOR_AT_INSTRUCTION)));
    if (!goes_on)
        return ENDING_WHOLE;
    __builtin_memcpy(cursor->registers, scratch->call.registers, sizeof(cursor->registers));
    cursor->known = scratch->call.known;
    cursor->in_memory = cursor->flags = 0;
    return ENDING_STEPPED;
}

// Does what a locator's call has asked for, and readies the scratch for the next.
RW_FUNCTION Ending rw_end_call(rootward_walk slot, int verdict) {
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch)
        return ENDING_RUNTIME_LOST;
    Ending ending = rw_act_on_verdict(scratch, verdict);
    scratch->steps += scratch->call.uses / 8;
    scratch->call.failure = scratch->call.known = scratch->call.uses = 0;
    scratch->call.took_entry = scratch->call.kept_frame = false;
    return ending;
}

// Weak placeholders, which the linker replaces with users' locators.
#define RW_STAND_IN(number)                                                                        \
    __weak RW_FUNCTION int rootward__locator_##number(rootward_walk slot) { return ROOTWARD_LOST; }
RW_STAND_IN(0)
RW_STAND_IN(1)
RW_STAND_IN(2)
RW_STAND_IN(3)

RW_INLINE int rw_call_locator(rootward_walk slot, uint32_t index) {
    _Static_assert(LOCATOR_LIMIT == 4, "");
    return index == 0   ? rootward__locator_0(slot)
           : index == 1 ? rootward__locator_1(slot)
           : index == 2 ? rootward__locator_2(slot)
                        : rootward__locator_3(slot);
}
