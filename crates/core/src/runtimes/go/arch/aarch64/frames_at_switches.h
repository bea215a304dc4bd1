// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frames of the functions in Go's runtime/asm_arm64.s that switch stacks.
#pragma once

#include "resume.h"

// Where nanotime1 and walltime keep the goroutine's stack pointer while they call the vDSO.
#define GO_KEPT_SP 20
// Where Go code keeps `g`. Only a program that calls C keeps it in TLS too.
#define GO_G_REGISTER 28
#define GO_G_STAYS_IN_REGISTER true
// Go's heap starts here, unless it is randomised.
#define GO_HEAP 0x4000000000
// Where asmcgocall saves the depth of the goroutine's stack, from where it saves the goroutine.
#define GO_SAVED_DEPTH 8
// Where in its frame cgocallback saves g0's last stack pointer.
#define GO_SAVED_SYSTEM_SP 16
// How much morestack pushes on g0's stack.
#define GO_MORESTACK_PUSHES 16
// The frame of crosscall2, which ends with C's frame pointer and return address.
#define GO_CROSSCALL_FRAME 192
// `ldr x30, [sp], #16`
#define GO_POPS_LINK 0xf84107fe

// Returns from the frame at `sp`, whose lowest word is its return address.
RW_FUNCTION Ending rw_go_return(Walk *walk, uint64_t sp, uint64_t frame_size) {
    return walk ? go_resume(walk, rw_word_at(walk, sp), sp + frame_size) : ENDING_RUNTIME_LOST;
}

// A function that asks for more stack has no frame yet, and morestack saves its link register.
RW_INLINE Ending go_resume_grower(Walk *walk, uint64_t pc, uint64_t sp, uint64_t link_at) {
    RW_TRY(go_resume(walk, pc, sp));
    rw_give_saved(walk, REGISTER_LINK, link_at);
    return ENDING_STEPPED;
}

// crosscall2 is entered from C, and saves x19 to x28 from its fifth word on.
RW_INLINE Ending go_back_to_c(Walk *walk) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    if (rw_is_leaf(walk))
        return ENDING_RUNTIME_LOST;
    RW_TRY(rw_go_return(walk, sp + GO_CROSSCALL_FRAME - 8, 8));
    rw_give_saved(walk, REGISTER_FP, sp + GO_CROSSCALL_FRAME - 16);
#pragma GCC unroll 16
    for (int index = 1; index < SAVED_COUNT; index++)
        rw_give_saved(walk, RW_PRESERVED(index), sp + 32 + 8 * (RW_PRESERVED(index) - 19));
    return ENDING_STEPPED;
}

// Steps out of a function that is still on its caller's stack, `offset` bytes into its code.
RW_INLINE Ending go_leave_in_place(Walk *walk, uint64_t offset, uint64_t frame_size) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP], pc = walk->cursor.registers[REGISTER_PC];
    if (!frame_size)
        return ENDING_RUNTIME_LOST;
    if (rw_is_leaf(walk)) {
        // systemstack's tail call comes two instructions after it pops its frame.
        uint64_t before = offset < 8 ? 0 : rw_word_at(walk, pc - 8);
        if (!offset || (uint32_t)before == GO_POPS_LINK || before >> 32 == GO_POPS_LINK ||
            RW_KIND(rw_decode(rw_word_at(walk, pc))) == RW_RETURNS)
            return go_resume(walk, rw_register_or_zero(walk, REGISTER_LINK), sp);
    }
    return rw_go_return(walk, sp, frame_size);
}

RW_INLINE Ending go_leave_prologue(Walk *walk, uint64_t offset, uint64_t frame_size) {
    return go_leave_in_place(walk, offset, frame_size);
}
