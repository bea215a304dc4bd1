// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The state of a walk through Java, and finding the blob of generated code that holds an address.
#pragma once

#include "abi.h"
#include "runtime.h"

// No frame is larger than this.
#define JAVA_FRAME_REACH (1 << 20)
// Each hop through a segment map goes back up to 32 KiB.
#define JAVA_MOST_HOPS 64
#define JAVA_FREE_SEGMENT 255

// What the last step knows of the frame at the cursor.
typedef struct {
    // The epoch of memos. It changes before any method or code that is on a stack can be freed.
    uint64_t age;
    // The JavaThread, or 0.
    uint64_t thread;
    // A Java method returns to it, so its stack pointer is where its prologue left it.
    uint8_t called_java;
    // Its pc was worked out from a frame of doubtful size, and follows no call. That is right only
    // for the return addresses that the JVM plants: to deoptimise, and to thaw a virtual thread.
    uint8_t must_be_planted;
    uint8_t is_astray;
} JavaState;

// One step's findings.
typedef struct {
    // The blob at the cursor.
    uint64_t blob;
    uint32_t blob_size, frame_size, compile_id, is_compiled, is_upcall;
    // How far above the stack pointer a compiled frame has its return address.
    uint32_t reach;
    // How much of that an intrinsic has borrowed, if that differs between runs of the instruction.
    uint32_t borrowed;
    // The caller. Its frame pointer is in memory at `saved_fp`, or if that is 0 is still the same.
    uint64_t pc, sp, saved_fp;
    // An interpreted frame's method and bytecode, or 0.
    uint64_t method, bytecode;
    // Where the code at the cursor leads, and the last of the looks that found that.
    Ahead ahead, look;
} JavaStep;

#define java_state(walk) rw_state_as(JavaState, walk)
#define java_step(walk) rw_variables_as(JavaStep, walk)
#define java_layout(walk) rw_constants_as(JavaLayout, walk)
#define java_pc(walk) (walk)->cursor.registers[REGISTER_PC]
#define java_sp(walk) (walk)->cursor.registers[REGISTER_SP]

#define JAVA_READ(walk, object, field) rw_word_at(walk, (object) + java_layout(walk)->field)
#define JAVA_GUESS(walk, object, field) rw_guess(walk, object, java_layout(walk)->field)

RW_INLINE bool java_is_generated(const Walk *walk, uint64_t pc) {
    return pc - java_layout(walk)->code_start < java_layout(walk)->code_size;
}

RW_INLINE bool java_is_interpreter(const Walk *walk, uint64_t pc) {
    return pc - java_layout(walk)->interpreter_start < java_layout(walk)->interpreter_size;
}

RW_FUNCTION int rw_java_follows_call(Walk *walk, uint64_t pc) {
    return rw_ends_with_call(rw_guess(walk, pc - 8, 0));
}

// Whether a word can be a return address into Java. The interpreter pushes its own and jumps.
RW_INLINE bool java_is_return(Walk *walk, uint64_t pc) {
    return java_is_generated(walk, pc) &&
           (java_is_interpreter(walk, pc) || rw_ends_with_call(rw_guess(walk, pc - 8, 0)));
}

// Whether the cursor is past the method's body, where its stubs and handlers lie.
RW_INLINE bool java_is_in_handlers(Walk *walk) {
    uint64_t blob = java_step(walk)->blob;
    return java_pc(walk) - blob >= (uint32_t)JAVA_READ(walk, blob, stub_offset);
}

RW_INLINE bool java_is_in_use(Walk *walk, uint64_t blob) {
    return (uint8_t)JAVA_READ(walk, blob - java_layout(walk)->block_size, block_used) == 1;
}

RW_INLINE uint32_t java_compile_id(Walk *walk, uint64_t blob) {
    return JAVA_READ(walk, blob, compile_id) & ((1 << JAVA_COMPILE_ID_BITS) - 1);
}

// The address of the blob whose block has this segment, or 0. See CodeHeap::find_block_for().
RW_FUNCTION uint64_t rw_java_blob_in(Walk *walk, uint64_t start, uint64_t map, uint64_t pc) {
    if (!walk)
        return 0;
    uint32_t shift = java_layout(walk)->segment_shift & 31;
    uint64_t segment = (pc - start) >> shift;
#pragma GCC unroll 1
    for (int hops = 0; hops < JAVA_MOST_HOPS; hops++) {
        uint64_t at = map + segment;
        uint8_t back = rw_word_at(walk, at & -8ull) >> 8 * (at & 7);
        if (!back)
            return start + (segment << shift) + java_layout(walk)->block_size;
        if (back == JAVA_FREE_SEGMENT || back > segment)
            break;
        segment -= back;
    }
    return 0;
}

// Describes the live blob at the cursor.
RW_FUNCTION Ending rw_java_find_blob(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    const JavaLayout *layout = java_layout(walk);
    JavaStep *step = java_step(walk);
    step->blob = 0;
#pragma GCC unroll 4
    for (int index = 0; index < JAVA_HEAPS; index++) {
        const JavaHeap *heap = &layout->heaps[index];
        if (java_pc(walk) - heap->start < heap->size)
            step->blob = rw_java_blob_in(walk, heap->start, heap->segment_map, java_pc(walk));
    }
    if (!step->blob || !java_is_in_use(walk, step->blob))
        return ENDING_RUNTIME_LOST;
    step->blob_size = JAVA_READ(walk, step->blob, blob_size);
    // In words, and negative for a stub that has no fixed frame.
    uint32_t words = JAVA_READ(walk, step->blob, blob_frame_size);
    step->frame_size = words < JAVA_FRAME_REACH / 8 ? 8 * words : 0;
    step->is_compiled =
        (uint16_t)JAVA_READ(walk, step->blob, blob_header_size) == layout->nmethod_size;
    step->compile_id = step->is_compiled ? java_compile_id(walk, step->blob) : 0;
    return java_pc(walk) - step->blob < step->blob_size ? ENDING_STEPPED : ENDING_RUNTIME_LOST;
}
