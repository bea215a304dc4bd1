// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which registers a callee preserves, and where frames keep them.
#pragma once

#include "common.h"

// The size of a frame that holds nothing: a call pushes its return address.
#define RW_EMPTY_FRAME 8
// Where glibc keeps the address of a thread's TLS blocks, from the thread pointer.
#define RW_THREAD_VECTOR 8

// rbx, rbp and r12 to r15, in the order of Rule.saved.
#define RW_PRESERVED(index) ((index) == 0 ? 3 : (index) == 1 ? 6 : (index) + 10)
#define RW_PRESERVED_MASK 0xf048u
#define RW_SAVED_FP 1

// The kernel's ucontext holds r8-r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp and rip from byte 40.
RW_INLINE uint64_t rw_signal_slot(uint32_t number) {
    const uint64_t of_first_eight = 0xfa89becd;
    uint64_t index = number < 8 ? of_first_eight >> 4 * number & 15 : number < 16 ? number - 8 : 16;
    return 40 + 8 * index;
}
