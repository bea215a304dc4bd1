// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The runtime whose steps are users' locators. It defines what rootward_locator.h declares. A
// `rootward_walk` is the number of a scratch slot.

#include "slots.h"

#include "rootward_locator.h"
#include "runtime.h"

#define RW_ENTRY rw_runtime_locators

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

// What a locator has done in its current call.
struct __attribute__((may_alias)) rw_call {
    uint32_t uses, took_entry, kept_frame;
    RegisterSet known;
    uint64_t registers[REGISTER_COUNT];
};

#define rw_call(walk) rw_variables_as(struct rw_call, walk)

RW_INLINE bool rw_may_use_one_more(Walk *walk) {
    if (rw_unlikely(++rw_call(walk)->uses > RW_LOCATOR_USES))
        walk->room.failure = ENDING_OVER_BUDGET;
    return !walk->room.failure;
}

// Starts each API function: finds the walk, or returns 0 if this call of the locator has failed.
#define RW_CALL(slot)                                                                              \
    struct rw_scratch *scratch = rw_scratch_at(slot);                                              \
    if (!scratch || scratch->walk.room.failure || !rw_may_use_one_more(&scratch->walk))            \
        return 0;                                                                                  \
    Walk *walk = &scratch->walk

RW_INLINE int rw_outcome(Walk *walk, Ending failure) {
    walk->room.failure = failure;
    return 0;
}

RW_INLINE uint32_t rw_kind_of_name(const Walk *walk, uint32_t name) {
    return name < LOCATOR_NAMES ? walk->room.constants[LOCATOR_NAMES] >> 4 * name & 15 : 0;
}

RW_FUNCTION rootward_word rootward_read(rootward_walk slot, rootward_word address) {
    RW_CALL(slot);
    return rw_word_at(walk, address);
}

RW_FUNCTION rootward_word rootward_address(rootward_walk slot, int symbol) {
    RW_CALL(slot);
    uint64_t value = walk->room.constants[symbol & (LOCATOR_NAMES - 1)];
    uint32_t kind = rw_kind_of_name(walk, symbol);
    if (kind == NAME_ADDRESS)
        return walk->cursor.runtime.load_bias + value;
    if (kind >= TLS_FIXED && kind <= TLS_BY_MODULE)
        return rw_thread_local(walk, kind, value);
    return rw_outcome(walk, ENDING_RUNTIME_LOST);
}

RW_FUNCTION rootward_word rootward_register(rootward_walk slot, int number) {
    RW_CALL(slot);
    uint64_t value = 0;
    rw_outcome(walk, rw_register(walk, &value, (uint32_t)number));
    return walk->room.failure ? 0 : value;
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
    rw_call(walk)->took_entry = true;
    return state[RW_PLACE] ? outermost + (state[RW_PLACE] - 1) * stride : 0;
}

RW_FUNCTION rootward_word rootward_list(rootward_walk slot, rootward_word innermost,
                                        long long caller_offset) {
    RW_CALL(slot);
    uint64_t *state = walk->cursor.runtime.state;
    if (state[RW_PLACE_IS] == RW_UNSET)
        state[RW_PLACE] = innermost;
    else if (state[RW_PLACE_IS] == RW_PASSED && state[RW_PLACE])
        state[RW_PLACE] = rw_word_at(walk, state[RW_PLACE] + caller_offset);
    state[RW_PLACE_IS] = RW_CURRENT;
    rw_call(walk)->took_entry = true;
    return state[RW_PLACE];
}

RW_FUNCTION rootward_word rootward_state(rootward_walk slot, int index) {
    RW_CALL(slot);
    return walk->cursor.runtime.state[index & (RW_LOCATOR_WORDS - 1)];
}

RW_FUNCTION int rootward_set_state(rootward_walk slot, int index, rootward_word value) {
    RW_CALL(slot);
    walk->cursor.runtime.state[index & (RW_LOCATOR_WORDS - 1)] = value;
    return rw_outcome(walk, (uint32_t)index < RW_LOCATOR_WORDS ? 0 : ENDING_RUNTIME_LOST);
}

RW_INLINE Ending rw_keep_place(Walk *walk, uint64_t address) {
    uint64_t frame = 0;
    RW_TRY(rw_place(walk, &frame, address));
    return rw_keep(walk, frame);
}

// Whether to go on without a string whose page is absent. A name is often a constant that the
// target never reads. If the walk cannot fault it in, the name is dropped and the stack is kept.
RW_INLINE bool rw_does_without_text(Walk *walk, Ending ending, uint64_t address) {
    return ending == ENDING_PAGE_ABSENT && !(address && rw_can_wait(walk));
}

RW_INLINE Ending rw_keep_string(Walk *walk, uint32_t naming, uint64_t address) {
    Ending ending = rw_keep_text(walk, naming, address, TEXT_SIZE);
    return rw_does_without_text(walk, ending, address) ? rw_keep_value(walk, naming, address)
                                                       : ending;
}

RW_FUNCTION int rootward_frame(rootward_walk slot, int naming, rootward_word value) {
    RW_CALL(slot);
    rw_call(walk)->kept_frame = true;
    switch (rw_kind_of_name(walk, naming)) {
    case NAME_FRAME_BY_ADDRESS:
        return rw_outcome(walk, rw_keep_place(walk, value));
    case NAME_FRAME_BY_STRING:
        return rw_outcome(walk, rw_keep_string(walk, naming, value));
    case NAME_FRAME_BY_MAP:
        return rw_outcome(walk, rw_keep_value(walk, naming, value));
    }
    return rw_outcome(walk, ENDING_RUNTIME_LOST);
}

// A label takes a frame's slot, and a locator may set it on every call, so only the first is kept.
RW_INLINE bool rw_is_new_label(Walk *walk, uint32_t label) {
    uint64_t *given = &walk->cursor.runtime.state[RW_LOCATOR_WORDS], before = *given;
    if (rw_kind_of_name(walk, label) != NAME_LABEL)
        return rw_outcome(walk, ENDING_RUNTIME_LOST);
    *given |= 1ull << label;
    return *given != before;
}

RW_FUNCTION int rootward_label(rootward_walk slot, int label, rootward_word number) {
    RW_CALL(slot);
    return rw_is_new_label(walk, label) && rw_outcome(walk, rw_label_value(walk, label, number));
}

RW_FUNCTION int rootward_label_string(rootward_walk slot, int label, rootward_word address) {
    RW_CALL(slot);
    if (!rw_is_new_label(walk, label))
        return 0;
    Ending ending = rw_label_text(walk, label, address, TEXT_SIZE);
    return rw_outcome(walk, rw_does_without_text(walk, ending, address) ? 0 : ending);
}

RW_FUNCTION int rootward_set_register(rootward_walk slot, int number, rootward_word value) {
    RW_CALL(slot);
    uint64_t index = (uint32_t)number;
    RW_OPAQUE(index);
    if (index >= REGISTER_PC)
        return rw_outcome(walk, ENDING_RUNTIME_LOST);
    rw_call(walk)->registers[index] = value;
    rw_call(walk)->known |= RW_BIT(index);
    return 0;
}

RW_FUNCTION int rootward_go_on(rootward_walk slot, rootward_word return_address, rootward_word sp) {
    RW_CALL(slot);
    rw_call(walk)->registers[REGISTER_PC] = rw_unsigned(walk, return_address);
    rw_call(walk)->registers[REGISTER_SP] = sp;
    rw_call(walk)->known |= RW_SP_AND_PC;
    return RW_GO_ON;
}

// Does what a locator's call has asked for.
RW_FUNCTION Ending rw_act_on_verdict(Walk *walk, int verdict) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    walk->steps += rw_call(walk)->uses / 8;
    Cursor *cursor = &walk->cursor;
    RW_TRY(walk->room.failure);
    if (rw_call(walk)->took_entry && (rw_call(walk)->kept_frame || verdict == ROOTWARD_AGAIN))
        cursor->runtime.state[RW_PLACE_IS] = RW_PASSED;
    if (verdict == ROOTWARD_NATIVE)
        return rw_decline(walk);
    if (verdict == ROOTWARD_AGAIN)
        return cursor->runtime.steps < RW_LOCATOR_STEPS ? ENDING_STEPPED : ENDING_OVER_BUDGET;
    // A zero return address may mark a fiber's root, but from a locator it is an error.
    bool goes_on = verdict == RW_GO_ON && rw_call(walk)->known >> REGISTER_PC &&
                   rw_call(walk)->registers[REGISTER_PC];
    if (!goes_on && verdict != ROOTWARD_ROOT)
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_keep(walk, cursor->runtime.frame));
    if (!goes_on)
        return ENDING_WHOLE;
    __builtin_memcpy(cursor->registers, rw_call(walk)->registers, sizeof(cursor->registers));
    cursor->known = rw_call(walk)->known;
    cursor->in_memory = cursor->flags = 0;
    return ENDING_STEPPED;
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

RW_INLINE Ending rw_locator_step(Walk *walk) {
    __builtin_memset(rw_call(walk), 0, offsetof(struct rw_call, registers));
    uint32_t index = walk->cursor.runtime.number - RUNTIME_FIRST_LOCATOR;
    return rw_act_on_verdict(walk, rw_call_locator(walk->process, index));
}

RW_DEFINE_STEPS(rw_locator_step)
