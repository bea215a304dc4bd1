// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the walker knows of x86-64's registers, signal frames and call instructions.
#pragma once

#include "environment.h"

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

// Whether the last `size` bytes of `code` are one `call r/m64`, prefixes aside.
RW_INLINE bool rw_is_indirect_call(uint64_t code, uint32_t size) {
    code >>= 64 - 8 * size;
    if ((code & 0x38ff) != 0x10ff)
        return false;
    uint32_t mode = code >> 14 & 3, base = code >> 8 & 7, length = 2;
    if (mode != 3 && base == 4) {
        length++;
        base = code >> 16 & 7;
    }
    if (mode == 1)
        length += 1;
    else if (mode == 2 || (mode == 0 && base == 5))
        length += 4;
    return length == size;
}

// Whether eight bytes of code end with a call instruction.
RW_FUNCTION int rw_ends_with_call(uint64_t code) {
    return (code >> 24 & 0xff) == 0xe8 || rw_is_indirect_call(code, 2) ||
           rw_is_indirect_call(code, 3) || rw_is_indirect_call(code, 4) ||
           rw_is_indirect_call(code, 6) || rw_is_indirect_call(code, 7);
}
