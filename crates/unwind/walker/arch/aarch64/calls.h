// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Recognises the call instruction before a return address.
#pragma once

#include "instructions.h"

#define RW_UPROBES_BREAKPOINT 0xd42000a0

// Whether eight bytes of code end with a call instruction, or with a probe that may hide one.
RW_FUNCTION int rw_ends_with_call(uint64_t code) {
    return rw_is_call(code >> 32) || code >> 32 == RW_UPROBES_BREAKPOINT;
}
