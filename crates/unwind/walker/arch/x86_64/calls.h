// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Recognises the call instruction before a return address.
#pragma once

#include "common.h"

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
