// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks an Erlang process's stack, whose terms all have a tag in their low two bits. A word with
// none is a return address, or what an earlier call has left in a slot that is not yet in use. User
// space tells the two apart, by the size of each frame.

#include "abi.h"
#include "stacks.h"

// In a Process: `htop` and `stop`, and the range in which `heap` and `hend` stand side by side.
enum { BEAM_HEAP_TOP = 80, BEAM_STACK_TOP = 88, BEAM_FIRST_BOUND = 96, BEAM_LAST_BOUND = 384 };

#define BEAM_SIZE_REACH 8
#define BEAM_WORDS_AT_ONCE 32
// One search for a function's header goes this many lines back. If it finds none, it gives the
// place at which to go on, with this bit.
#define BEAM_HEADER_LINES 64
#define BEAM_UNFINISHED 1
// A call of the emulator's shared code may end at any address, so its return address may seem to
// have a tag. Such addresses lie within this many words of the stack's top.
#define BEAM_SHARED_WORDS 8
// The most bytes of a stack that are captured.
#define BEAM_CAPTURED 32768

typedef struct {
    // The next word of the stack and its end, and the word after the last return address.
    uint64_t slot, end, after_last;
    // Where the process's heap starts, which it shares with the stack.
    uint64_t heap;
    // The stack's first word.
    uint64_t top;
} BeamState;

#define beam_state(walk) rw_state_as(BeamState, walk)
#define beam_layout(walk) rw_constants_as(BeamLayout, walk)

RW_INLINE bool beam_is_atom(uint64_t word) { return (word & BEAM_ATOM_MASK) == BEAM_ATOM; }

// Whether one of the words from this address on is the size of the heap, as `heap_sz` is.
RW_FUNCTION int rw_beam_has_size(Walk *walk, uint64_t address) {
    for (int index = 0; walk && index < BEAM_SIZE_REACH; index++) {
        uint64_t words = rw_word_at(walk, address + 8 * index);
        if (words == (beam_state(walk)->end - beam_state(walk)->heap) / 8)
            return true;
    }
    return false;
}

// Sets the bounds of a process's heap, and returns whether it has them.
RW_FUNCTION int rw_beam_take_process(Walk *walk, uint64_t process) {
    if (!walk)
        return false;
    BeamState *state = beam_state(walk);
    uint64_t top = rw_word_at(walk, process + BEAM_HEAP_TOP);
    state->slot = rw_word_at(walk, process + BEAM_STACK_TOP);
#pragma GCC unroll 1
    for (uint64_t offset = BEAM_FIRST_BOUND; offset < BEAM_LAST_BOUND; offset += 8) {
        state->heap = rw_word_at(walk, process + offset);
        state->end = rw_word_at(walk, process + offset + 8);
        if (rw_may_be_address(state->heap) && !((state->heap | state->end) & 7) &&
            state->heap <= top && top <= state->slot && state->slot <= state->end &&
            rw_beam_has_size(walk, process + offset + 16))
            return true;
    }
    return false;
}

// The address of the last atom among the words of a line up to `address`, or 0.
RW_FUNCTION uint64_t rw_beam_atom_in_line(Walk *walk, uint64_t address) {
#pragma GCC unroll 1
    for (int count = 0; count < LINE_SIZE / 8; count++, address -= 8) {
        if (beam_is_atom(rw_guess(walk, address, 0)))
            return address;
        if (!(address % LINE_SIZE))
            break;
    }
    return 0;
}

// Looks for the last atom before `from`. If `goes_on`, it takes up an unfinished search, which ends
// at the start of walk->mapping.
RW_FUNCTION uint64_t rw_beam_search(Walk *walk, uint64_t from, uint32_t goes_on) {
    if (!walk)
        return 0;
    uint64_t key = rw_mix(2 * from + goes_on, walk->cursor.address_space) | FRAME_ITEM;
    uint64_t address = (from & -8ull) - 8, found = 0;
    Memo *memo = rw_memo(walk, key);
    if (memo->key == key && memo->value & BEAM_UNFINISHED) {
        if (!goes_on)
            return memo->value;
        address = memo->value - BEAM_UNFINISHED;
    } else if (memo->key == key && (!memo->value || beam_is_atom(rw_guess(walk, memo->value, 0)))) {
        return memo->value;
    }
#pragma GCC unroll 1
    for (int count = 0; count < BEAM_HEADER_LINES; count++) {
        if (found)
            break;
        found = rw_beam_atom_in_line(walk, address);
        address = (address & -(uint64_t)LINE_SIZE) - 8;
    }
    found = found ?: address + BEAM_UNFINISHED;
    *memo = (Memo){key, goes_on && found < walk->mapping.start ? 0 : found};
    return memo->value;
}

// The address of the function's name in the header before `pc`, or 0 if there is none. Far into a
// large function, all the places in a block share a search, and each walk takes it further.
RW_INLINE uint64_t beam_find_name(Walk *walk, uint64_t pc) {
    uint64_t name = rw_beam_search(walk, pc, false), frame = 0;
    if (rw_likely(!(name & BEAM_UNFINISHED)) || rw_place(walk, &frame, pc))
        return name;
    return rw_beam_search(walk, pc & -(uint64_t)BLOCK_SIZE, true);
}

// A purged module's addresses are used again, so the key has the names, the arity and the code that
// are there now. Until the names are found, it is asked about in each walk.
RW_FUNCTION Ending rw_beam_keep(Walk *walk, uint64_t pc, uint64_t is_return, uint64_t gap,
                                uint64_t name) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    uint64_t key = rw_mix(walk->cursor.address_space, 2 * pc + is_return);
    if (rw_unlikely(name & BEAM_UNFINISHED)) {
        key = rw_mix(key, walk->room.walk_id);
        name = 0;
    }
    BeamQuestion *question = RW_VIEW(BeamQuestion, walk->room.bytes);
    *question =
        (BeamQuestion){pc, is_return, name, {rw_guess(walk, name, -8), rw_guess(walk, name, 0)}};
    key = rw_mix(key, question->names[0] << 32 | question->names[1]);
    key = rw_mix(rw_mix(key, rw_guess(walk, name, 8)), rw_guess(walk, pc, -8));
    key &= RW_ITEM_VALUE_MASK;
    rw_ask(walk, key, sizeof(*question));
    if (gap >= BEAM_GAP)
        RW_TRY(rw_keep_value(walk, BEAM_GAP, gap));
    return rw_keep_value(walk, gap < BEAM_GAP ? gap : 0, key);
}

// Goes on to the next word that may be a return address, and returns it. Else 0.
RW_FUNCTION uint64_t rw_beam_scan(Walk *walk) {
    if (!walk)
        return 0;
    BeamState *state = beam_state(walk);
#pragma GCC unroll 1
    for (int count = 0; count < BEAM_WORDS_AT_ONCE; count++) {
        if (state->slot >= state->end)
            break;
        uint64_t word = rw_word_at(walk, state->slot);
        state->slot += 8;
        bool may_return = !(word & 3) || state->slot - state->top <= 8 * BEAM_SHARED_WORDS;
        // With frame pointers, the stack also has pointers to itself.
        if (may_return && rw_may_be_address(word) && !(word >> 48) &&
            word - state->heap > state->end - state->heap)
            return word;
    }
    return 0;
}

RW_INLINE Ending beam_go_on(Walk *walk) {
    return beam_state(walk)->slot < beam_state(walk)->end ? ENDING_STEPPED : ENDING_WHOLE;
}

RW_INLINE Ending beam_next_frame(Walk *walk) {
    BeamState *state = beam_state(walk);
    uint64_t pc = rw_beam_scan(walk), code = pc ? rw_guess(walk, pc - 8, 0) : 0, frame = 0;
    bool may_be_term = pc & 3;
    if (rw_ends_with_call(code)) {
        Ending placed = may_be_term ? rw_place(walk, &frame, pc) : ENDING_STEPPED;
        if (placed == ENDING_OUTSIDE_CODE)
            return beam_go_on(walk);
        RW_TRY(placed);
        uint64_t name = beam_find_name(walk, pc);
        RW_TRY(rw_beam_keep(walk, pc, true, (state->slot - state->after_last) / 8 - 1, name));
        state->after_last = state->slot;
    } else if (pc && !may_be_term && !code && !rw_place(walk, &frame, pc)) {
        // It is code, but cannot be read.
        rw_word_at(walk, pc - 8);
    }
    return beam_go_on(walk);
}

RW_INLINE Ending beam_begin(Walk *walk) {
    BeamState *state = beam_state(walk);
    if (!rw_is_in_generated_code(walk)) {
        if (rw_is_leaf(walk))
            return rw_decline(walk);
        uint64_t process = rw_register_or_zero(walk, beam_layout(walk)->dirty_register);
        if (!rw_beam_take_process(walk, process))
            return ENDING_RUNTIME_LOST;
        state->top = state->after_last = state->slot;
        return rw_keep(walk, walk->cursor.runtime.frame);
    }
    uint64_t process = 0;
    RW_TRY(rw_register(walk, &process, BEAM_PROCESS_REGISTER));
    if (!process || beam_is_scheduling(walk))
        return rw_keep_value(walk, BEAM_SCHEDULER, 0) ?: ENDING_WHOLE;
    if (!rw_beam_take_process(walk, process))
        return ENDING_RUNTIME_LOST;
    uint64_t sp = beam_stack_pointer(walk, state->heap, state->end);
    if (sp - state->heap <= state->end - state->heap)
        state->slot = sp;
    state->top = state->after_last = state->slot;
    uint64_t pc = walk->cursor.registers[REGISTER_PC], name = beam_find_name(walk, pc);
    return rw_beam_keep(walk, pc, !rw_is_leaf(walk), 0, name);
}

// Which stack pointer counts is not known here, so this takes all that the heap leaves free.
RW_INLINE Ending beam_capture(Walk *walk) {
    const BeamState *state = beam_state(walk);
    uint64_t process = rw_register_or_zero(walk, BEAM_PROCESS_REGISTER);
    if (process && rw_beam_take_process(walk, process)) {
        uint64_t size = state->end - rw_word_at(walk, process + BEAM_HEAP_TOP);
        size = size < BEAM_CAPTURED ? size : BEAM_CAPTURED;
        rw_capture_range(walk, state->end - size, size);
    }
    return ENDING_WHOLE;
}

RW_INLINE Ending beam_take_step(Walk *walk) {
    if (rw_unlikely(rw_is_capturing(walk)))
        return beam_capture(walk);
    return walk->cursor.runtime.steps ? beam_next_frame(walk) : beam_begin(walk);
}

RW_DEFINE_STEPS(beam_take_step)
