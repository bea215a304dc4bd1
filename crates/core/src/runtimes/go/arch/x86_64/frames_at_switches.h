// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The frames of the functions in Go's runtime/asm_amd64.s that switch stacks.
#pragma once

#include "resume.h"

#define GO_RET 0xc3
#define GO_PUSH_FP 0x55
// The length of `push rbp; mov rbp, rsp; sub rsp, SIZE`.
#define GO_PUSHING_PROLOGUE 8
// Where nanotime1 and time.now keep the goroutine's stack pointer while they call the vDSO: r12.
#define GO_KEPT_SP 12
// Where Go code keeps `g`: r14.
#define GO_G_REGISTER 14
#define GO_G_STAYS_IN_REGISTER false
// Go's heap starts here, unless it is randomised.
#define GO_HEAP 0xc000000000
// Where asmcgocall saves the depth of the goroutine's stack, from where it saves the goroutine.
#define GO_SAVED_DEPTH (-8)
// Where in its frame cgocallback saves g0's last stack pointer.
#define GO_SAVED_SYSTEM_SP 0
// How much morestack pushes on g0's stack.
#define GO_MORESTACK_PUSHES 0

// Returns from the frame at `sp`, above which lies its return address.
RW_FUNCTION Ending rw_go_return(Walk *walk, uint64_t sp, uint64_t frame_size) {
    uint64_t slot = sp + frame_size;
    return walk ? go_resume(walk, rw_word_at(walk, slot), slot + 8) : ENDING_RUNTIME_LOST;
}

// A function that asks for more stack has nothing but its return address.
RW_INLINE Ending go_resume_grower(Walk *walk, uint64_t pc, uint64_t sp, uint64_t link_at) {
    return go_resume(walk, pc, sp);
}

// crosscall2 is entered from C, and saves C's registers at the top of its frame: rbp, r15 to r12
// and rbx, from the return address down.
RW_INLINE Ending go_back_to_c(Walk *walk) {
    uint64_t end = walk->cursor.runtime.frame_end;
    if (!end || rw_is_leaf(walk))
        return rw_decline(walk);
    RW_TRY(rw_go_return(walk, end - 8, 0));
    rw_give_saved(walk, REGISTER_FP, end - 16);
#pragma GCC unroll 4
    for (int number = 12; number <= 15; number++)
        rw_give_saved(walk, number, end - 48 + 8 * (number - 12));
    rw_give_saved(walk, RW_PRESERVED(0), end - 56);
    return ENDING_STEPPED;
}

// Steps out of a function that is still on its caller's stack, `offset` bytes into its code.
RW_INLINE Ending go_leave_in_place(Walk *walk, uint64_t offset, uint64_t frame_size) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP], pc = walk->cursor.registers[REGISTER_PC];
    if (rw_is_leaf(walk) && (!offset || (uint8_t)rw_word_at(walk, pc) == GO_RET))
        return rw_go_return(walk, sp, 0);
    // An epilogue may free a frame of more than one word in two steps, so a leaf's sp is ambiguous.
    if (rw_is_leaf(walk) && frame_size > 8)
        return ENDING_RUNTIME_LOST;
    return rw_go_return(walk, sp, frame_size);
}

// The same, for a function that is known to be short of any epilogue.
RW_INLINE Ending go_leave_prologue(Walk *walk, uint64_t offset, uint64_t frame_size) {
    uint8_t first = rw_word_at(walk, walk->cursor.registers[REGISTER_PC] - offset);
    uint64_t made = first == GO_PUSH_FP && offset < GO_PUSHING_PROLOGUE ? 8 : frame_size;
    return rw_go_return(walk, walk->cursor.registers[REGISTER_SP], offset ? made : 0);
}
