// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What each architecture's search for the caller of a stub builds on.
#pragma once

#include "compiled.h"
#include "interpreted.h"

// The call stub has fewer bytes on either side of its call.
#define JAVA_CALL_STUB_REACH 192
// "upcall_s", with which the name of an upcall's stub begins.
#define JAVA_UPCALL_NAME 0x735f6c6c61637075

// Whether the stub is one through which foreign code calls Java. It keeps a frame pointer.
RW_INLINE bool java_is_upcall(Walk *walk) {
    return rw_guess(walk, JAVA_GUESS(walk, java_step(walk)->blob, blob_name), 0) ==
           JAVA_UPCALL_NAME;
}

RW_INLINE bool java_is_call_stub(const Walk *walk) {
    uint64_t distance = java_pc(walk) - java_layout(walk)->call_stub_return;
    return distance + JAVA_CALL_STUB_REACH < 2 * JAVA_CALL_STUB_REACH;
}

// Whether `slot` has a return address. Only code that is known to return there may lead out of
// Java.
RW_FUNCTION int rw_java_returns_by(Walk *walk, uint64_t slot, int is_fp_saved, int may_be_native) {
    if (!walk || slot - java_sp(walk) >= JAVA_FRAME_REACH)
        return false;
    java_take_return(walk, slot, is_fp_saved);
    uint64_t pc = java_step(walk)->pc;
    if (may_be_native && !java_is_generated(walk, pc))
        return rw_ends_with_call(rw_guess(walk, pc - 8, 0));
    return java_is_return(walk, pc);
}
