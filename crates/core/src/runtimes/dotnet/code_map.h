// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the method and the unwind data at an address, as the runtime's ExecutionManager does.
#pragma once

#include "abi.h"
#include "runtime.h"

#define DOTNET_MOST_FRAGMENTS 8
// A word of the map covers 256 bytes, so this finds the start of a method of up to 128 KiB.
#define DOTNET_MOST_MAP_WORDS 512
// A code header up to this stands for a block of stubs.
#define DOTNET_LAST_STUB 15
// In a PE file: where it has its header's offset, and where that has the exception directory.
enum { DOTNET_PE_HEADER = 60, DOTNET_PE_EXCEPTIONS = 160 };

typedef struct {
    DotnetQuestion question;
    // The table of RUNTIME_FUNCTIONs that is being searched.
    uint64_t table, count;
    // The code of the one that was found, and its unwind data.
    uint64_t start, size, unwind;
    // Whether the code may be freed, and whether its method is a dynamic one.
    uint32_t is_transient, is_dynamic;
    // The frame: where its return address and the saved frame pointer are, from the stack pointer
    // or else from the frame pointer. The latter is -1 if it is not saved.
    int32_t return_at, fp_at;
    uint32_t is_from_fp, code_index;
    Ahead ahead;
} DotnetStep;

#define dotnet_step(walk) rw_variables_as(DotnetStep, walk)
#define dotnet_layout(walk) rw_constants_as(DotnetLayout, walk)

// Reads half of an aligned word, which is never in two lines.
RW_INLINE uint32_t dotnet_number_at(Walk *walk, uint64_t address) {
    return rw_word_at(walk, address & -8ull) >> (address & 4) * 8;
}

// The RangeSection that holds an address, or 0. The low bit of each link is a flag.
RW_FUNCTION uint64_t rw_dotnet_section(Walk *walk, uint64_t address) {
    if (!walk)
        return 0;
    uint64_t node = dotnet_layout(walk)->code_map;
    for (int level = DOTNET_MAP_LEVELS - 1; level >= 0 && node; level--)
        node =
            rw_word_at(walk, node + 8 * (address >> (DOTNET_MAP_SHIFT + 8 * level) & 255)) & ~1ull;
#pragma GCC unroll 1
    for (int count = 0; count < DOTNET_MOST_FRAGMENTS; count++) {
        if (!node)
            break;
        if (address >= rw_word_at(walk, node + DOTNET_FRAGMENT_BEGIN) &&
            address < rw_word_at(walk, node + DOTNET_FRAGMENT_END))
            return rw_word_at(walk, node + DOTNET_FRAGMENT_SECTION);
        node = rw_word_at(walk, node) & ~1ull;
    }
    return 0;
}

// Given the map's word for 256 bytes at `block`, the last start of a method up to `limit`, or 0.
// Each four bits, from the top, give a start within 32 bytes. From .NET 10, a word that has no
// start holds the last one instead.
RW_FUNCTION uint64_t rw_dotnet_start_in(uint64_t word, uint64_t block, uint64_t limit) {
    if ((word & 15) > 8)
        return (word & ~15ull) + 4 * ((word & 15) - 9);
#pragma GCC unroll 1
    for (int index = 7; index >= 0; index--, word >>= 4) {
        uint64_t start = block + 32 * index + 4 * ((word & 15) - 1);
        if (word & 15 && start <= limit)
            return start;
    }
    return 0;
}

// The RealCodeHeader of the method at an address in a heap of code, or 0.
RW_FUNCTION uint64_t rw_dotnet_header(Walk *walk, uint64_t heap, uint64_t address) {
    if (!walk)
        return 0;
    uint64_t base = rw_word_at(walk, heap + DOTNET_HEAP_BASE), offset = address - base;
    uint64_t map = rw_word_at(walk, heap + DOTNET_HEAP_MAP), index = offset / 256;
#pragma GCC unroll 1
    for (int count = 0; count < DOTNET_MOST_MAP_WORDS; count++, index--) {
        uint32_t word = dotnet_number_at(walk, map + 4 * index);
        uint64_t start = rw_dotnet_start_in(word, 256 * index, offset);
        if (start) {
            uint64_t header = rw_word_at(walk, base + start - 8);
            return header > DOTNET_LAST_STUB ? header : 0;
        }
        if (!index || walk->room.failure)
            return 0;
    }
    // It is no stub, so nothing may be guessed.
    walk->room.failure = ENDING_RUNTIME_LOST;
    return 0;
}

// Narrows the table to the half that can hold this offset.
RW_FUNCTION int rw_dotnet_halve(Walk *walk, uint64_t offset) {
    if (!walk)
        return 0;
    DotnetStep *step = dotnet_step(walk);
    uint64_t half = step->count / 2, middle = step->table + DOTNET_FUNCTION_SIZE * half;
    bool is_later = dotnet_number_at(walk, middle) <= offset;
    step->table = is_later ? middle : step->table;
    step->count = is_later ? step->count - half : half;
    return step->count > 1;
}

// Fills in the step for the managed code at an address. Returns its item's tag, or -1 for a stub.
RW_INLINE int dotnet_find_code(Walk *walk, uint64_t address) {
    DotnetStep *step = dotnet_step(walk);
    uint64_t section = rw_dotnet_section(walk, address), header = 0;
    if (!section)
        return -1;
    uint64_t base = rw_word_at(walk, section),
             heap = rw_word_at(walk, section + DOTNET_SECTION_HEAP);
    step->question = (DotnetQuestion){.base = base};
    step->question.module = rw_word_at(walk, section + DOTNET_SECTION_MODULE);
    step->is_dynamic = step->is_transient = false;
    if (step->question.module) {
        uint64_t directory = base + dotnet_number_at(walk, base + DOTNET_PE_HEADER);
        step->table = base + dotnet_number_at(walk, directory + DOTNET_PE_EXCEPTIONS);
        step->count =
            dotnet_number_at(walk, directory + DOTNET_PE_EXCEPTIONS + 4) / DOTNET_FUNCTION_SIZE;
    } else if (heap && (header = rw_dotnet_header(walk, heap, address))) {
        step->table = header + DOTNET_HEADER_FUNCTIONS;
        step->count = dotnet_number_at(walk, header + DOTNET_HEADER_COUNT);
        step->question.method = rw_word_at(walk, header + DOTNET_HEADER_METHOD);
        step->question.method_word = rw_word_at(walk, step->question.method);
        // Only a dynamic method has its header among the code.
        step->is_dynamic = header >= base && header < rw_word_at(walk, section + 8);
        step->is_transient =
            step->is_dynamic | (rw_word_at(walk, section + DOTNET_SECTION_FLAGS) & 1);
    } else {
        return -1;
    }
    uint64_t first = step->table;
#pragma GCC unroll 1
    for (int count = 0; count < 24; count++) {
        if (!rw_dotnet_halve(walk, address - base))
            break;
    }
    step->question.function = step->table;
    step->start = base + dotnet_number_at(walk, step->table);
    step->size = base + dotnet_number_at(walk, step->table + 4) - step->start;
    step->unwind = base + dotnet_number_at(walk, step->table + 8);
    if (address - step->start >= step->size)
        return -1;
    return header && step->table != first ? DOTNET_HANDLER : DOTNET_METHOD;
}
