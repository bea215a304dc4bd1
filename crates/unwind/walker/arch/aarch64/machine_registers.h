// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which registers a callee preserves, and where frames keep them.
#pragma once

#include "common.h"

// The size of a frame that holds nothing: a call leaves its return address in a register.
#define RW_EMPTY_FRAME 0
// The registers that a call itself overwrites.
#define RW_SET_BY_CALL RW_BIT(REGISTER_LINK)
// Whether the saved frame pointer and return address may lie anywhere in their frame.
#define RW_RECORD_FLOATS true
// Where glibc keeps the address of a thread's TLS blocks, from the thread pointer.
#define RW_THREAD_VECTOR 0

// x29, x19 to x25, x27 and x28, in the order of Rule.saved.
#define RW_PRESERVED(index) ((index) == 0 ? 29 : (index) < 8 ? (index) + 18 : (index) + 19)
#define RW_PRESERVED_MASK 0x3bf80000ull
#define RW_SAVED_FP 0

// Whether a rule saves no register from this index on. Compilers use them in order, so most rules
// are done with after one test of four entries at once.
RW_INLINE bool rw_saves_no_more(const Rule *rule, int index) {
    const uint64_t none = SAVED_UNCHANGED * 0x0001000100010001ull;
    const uint8_t *saved = (const uint8_t *)rule->saved;
    return (index == 2 || index == 6) && rw_load(saved + 12) == none &&
           (index == 6 || rw_load(saved + 4) == none);
}

// The kernel's rt_sigframe holds x0 to x30, sp and pc from byte 312.
RW_INLINE uint64_t rw_signal_slot(uint32_t number) { return 312 + 8 * number; }

// A return address without the signature of pointer authentication.
RW_INLINE uint64_t rw_unsigned(const Walk *walk, uint64_t address) {
    return address & walk->code_mask;
}

// The stack pointer that the kernel notes for a uretprobe, given the frame's CFA and return slot.
RW_INLINE uint64_t rw_probed_at(uint64_t cfa, uint64_t slot) { return cfa; }

// Go's signal handler fakes a call by pushing the link register, in a frame of two words.
RW_INLINE void rw_undo_faked_call(Cursor *cursor) {
    cursor->registers[REGISTER_LINK] = cursor->registers[REGISTER_SP];
    cursor->registers[REGISTER_SP] += 16;
    cursor->known |= RW_BIT(REGISTER_LINK);
    cursor->in_memory |= RW_BIT(REGISTER_LINK);
}

// Whether a `pthread_t` is the current thread's. Its descriptor ends at the thread pointer.
RW_INLINE bool rw_is_own_pthread(const Cursor *cursor, uint64_t pthread) {
    return cursor->thread_pointer - pthread - 1 < BLOCK_SIZE;
}
