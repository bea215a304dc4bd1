// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which registers a callee preserves, and where frames keep them.
#pragma once

#include "common.h"

// The size of a frame that holds nothing: a call pushes its return address.
#define RW_EMPTY_FRAME 8
// The registers that a call itself overwrites.
#define RW_SET_BY_CALL 0u
// Whether the saved frame pointer and return address may lie anywhere in their frame.
#define RW_RECORD_FLOATS false
// Where glibc keeps the address of a thread's TLS blocks, from the thread pointer.
#define RW_THREAD_VECTOR 8

// rbx, rbp and r12 to r15, in the order of Rule.saved.
#define RW_PRESERVED(index) ((index) == 0 ? 3 : (index) == 1 ? 6 : (index) + 10)
#define RW_PRESERVED_MASK 0xf048u
#define RW_SAVED_FP 1

// Whether the rule saves none of them from `index` on. Most functions save at most two.
RW_INLINE bool rw_saves_no_more(const Rule *rule, int index) {
    const uint64_t none = SAVED_UNCHANGED * 0x0001000100010001ull;
    return index == 2 && rw_load((const uint8_t *)rule->saved + 4) == none;
}

// The kernel's ucontext holds r8-r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp and rip from byte 40.
RW_INLINE uint64_t rw_signal_slot(uint32_t number) {
    const uint64_t of_first_eight = 0xfa89becd;
    uint64_t index = number < 8 ? of_first_eight >> 4 * number & 15 : number < 16 ? number - 8 : 16;
    return 40 + 8 * index;
}

RW_INLINE uint64_t rw_unsigned(const Walk *walk, uint64_t address) { return address; }

// The stack pointer that the kernel notes for a uretprobe, given the frame's CFA and return slot.
RW_INLINE uint64_t rw_probed_at(uint64_t cfa, uint64_t slot) { return slot; }

// A call that a signal handler fakes pushes nothing but its return address.
RW_INLINE void rw_undo_faked_call(Cursor *cursor) {}

// Whether a `pthread_t` is the current thread's. Both glibc and musl give the thread pointer.
RW_INLINE bool rw_is_own_pthread(const Cursor *cursor, uint64_t pthread) {
    return pthread == cursor->thread_pointer;
}
