// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walks .NET's methods, whether its JIT has compiled them or they come precompiled in an assembly.

#include "unwind_codes.h"

// A stub pushes at most this many words before it jumps on.
#define DOTNET_STUB_WORDS 3

// A memo's two words hold the item's tag and key, and the frame.
#define DOTNET_TAG_SHIFT 60

// A stub has no frame to show, and never calls.
RW_INLINE Ending dotnet_leave_stub(Walk *walk) {
    if (!rw_is_leaf(walk))
        return rw_decline(walk);
    for (int index = 0; index < DOTNET_STUB_WORDS; index++) {
        uint64_t slot = walk->cursor.registers[REGISTER_SP] + 8 * index;
        if (rw_ends_with_call(rw_guess(walk, rw_stack_word(walk, slot), -8)))
            return rw_return_through(walk, slot);
    }
    return ENDING_RUNTIME_LOST;
}

// Code that may be freed has no name if it may have taken the place of the frame's own.
RW_INLINE Ending dotnet_keep(Walk *walk, uint64_t tag, uint64_t key) {
    const DotnetStep *step = dotnet_step(walk);
    bool is_sure = !step->is_transient || rw_was_there(walk, step->start, key);
    return rw_keep_value(walk, tag, is_sure ? key : 0);
}

// A dynamic method's memory is soon used again for the next, so its name goes out at once.
RW_FUNCTION Ending rw_dotnet_keep_dynamic(Walk *walk, uint64_t tag) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    uint64_t method = dotnet_step(walk)->question.method;
    uint64_t name = rw_word_at(walk, method + dotnet_layout(walk)->dynamic_name);
    uint64_t length = name ? rw_text_length(walk, name) : 0;
    uint64_t key = rw_guess_hash(walk, name, length) & RW_ITEM_VALUE_MASK;
    if (length)
        rw_tell_memory(walk, key, name, length);
    return dotnet_keep(walk, tag | DOTNET_DYNAMIC, key);
}

RW_INLINE uint64_t dotnet_key(Walk *walk) {
    const DotnetStep *step = dotnet_step(walk);
    const DotnetQuestion *question = &step->question;
    uint64_t key = rw_mix(walk->cursor.address_space, question->method ?: question->function);
    // These bits are its token and its place in its chunk. The others change.
    key = rw_mix(key, question->method_word & 0xff0fff);
    if (step->is_transient)
        key = rw_mix(rw_mix(key, step->start), step->size);
    return key & RW_ITEM_VALUE_MASK;
}

RW_INLINE Ending dotnet_take_step(Walk *walk) {
    if (!dotnet_layout(walk)->code_map)
        return dotnet_layout(walk)->is_refused ? ENDING_RUNTIME_LOST : ENDING_RUNTIME_UNREADY;
    DotnetStep *step = dotnet_step(walk);
    uint64_t address = walk->cursor.registers[REGISTER_PC] - !rw_is_leaf(walk);
    uint64_t known = rw_mix(rw_mix(address, walk->cursor.address_space), walk->room.generation);
    known = rw_mix(known, rw_is_leaf(walk)) | FRAME_ITEM;
    const Memo *item = rw_memo(walk, known), *frame = rw_memo(walk, known ^ 1);
    if (item->key == known && frame->key == (known ^ 1)) {
        step->return_at = (int32_t)frame->value >> 1;
        step->is_from_fp = frame->value & 1;
        step->fp_at = frame->value >> 32;
        RW_TRY(rw_keep_value(walk, item->value >> DOTNET_TAG_SHIFT, item->value));
        return dotnet_return(walk);
    }

    walk->steps += 4;
    int tag = dotnet_find_code(walk, address);
    Ending ending = tag < 0 ? ENDING_STEPPED : dotnet_measure_frame(walk);
    // The runtime seldom reads an assembly's tables, so their pages may be absent. They never
    // change, so user space can read them, which also brings them in.
    if (walk->room.failure == ENDING_PAGE_ABSENT)
        walk->room.failure = ENDING_RUNTIME_UNREADY;
    RW_TRY(walk->room.failure ?: ending);
    if (tag < 0)
        return dotnet_leave_stub(walk);
    if (step->is_dynamic)
        return rw_dotnet_keep_dynamic(walk, tag) ?: dotnet_return(walk);
    uint64_t key = dotnet_key(walk);
    *RW_VIEW(DotnetQuestion, walk->room.bytes) = step->question;
    if (rw_ask(walk, key, sizeof(step->question)) && !step->is_transient) {
        uint32_t low = (uint32_t)step->return_at << 1 | step->is_from_fp;
        *rw_memo(walk, known) = (Memo){known, (uint64_t)tag << DOTNET_TAG_SHIFT | key};
        *rw_memo(walk, known ^ 1) = (Memo){known ^ 1, (uint64_t)step->fp_at << 32 | low};
    }
    RW_TRY(dotnet_keep(walk, tag, key));
    return dotnet_return(walk);
}

RW_DEFINE_STEPS(dotnet_take_step)
