// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Go's steps. They claim the functions in Go's runtime that switch stacks, and find the caller on
// the other stack. Offsets that differ between releases come from user space, which reads them from
// those functions' machine code.

#include "abi.h"
#include "frames_at_switches.h"
#include "labels.h"

// Offsets in `g` and `m` that every release has kept.
#define GO_STACK_LOW 0
#define GO_STACK_HIGH 8
#define GO_M 48
#define GO_SAVED_SP 56
#define GO_SAVED_PC 64
#define GO_M_G0 0

// A goroutine's stack of up to this size is captured whole.
#define GO_SMALL_STACK 32768
// Go's heap is taken to be no larger than this.
#define GO_HEAP_SIZE (1ull << 40)

struct go_state {
    // Whether the walk has passed schedule().
    uint64_t is_scheduling;
    // Where on g0's stack the next cgocallback frame is, or 0 before the first.
    uint64_t next_callback;
    // The thread's `m`, once a register has led to it.
    uint64_t machine;
    GoLabels labels;
};

#define go_state(walk) rw_state_as(struct go_state, walk)
#define go_layout(walk) rw_constants_as(GoLayout, walk)

// Go code keeps `g` in a register, which other code may have put to other uses. So this gives 0
// unless its `m` leads back to it.
RW_INLINE uint64_t go_machine_of(Walk *walk, uint64_t g) {
    uint64_t m = rw_guess(walk, g, GO_M);
    bool is_its = m && (rw_guess(walk, m, GO_M_G0) == g ||
                        rw_guess(walk, m, go_layout(walk)->m_current) == g);
    return is_its ? m : 0;
}

// The thread's `m`, or 0 in a thread that C made.
RW_FUNCTION uint64_t rw_go_machine(Walk *walk) {
    if (!walk)
        return 0;
    uint64_t *known = &go_state(walk)->machine;
    if (GO_G_STAYS_IN_REGISTER && !*known)
        *known = go_machine_of(walk, rw_register_or_zero(walk, GO_G_REGISTER));
#ifndef __bpf__
    // Without BPF, only glibc's threads have a known thread pointer.
    if (!*known && !walk->cursor.thread_pointer)
        *known = go_machine_of(walk, rw_host_first_register(walk, GO_G_REGISTER));
#endif
    if (*known)
        return *known;
    if (!walk->cursor.thread_pointer)
        rw_fail(walk, ENDING_RUNTIME_LOST);
    uint64_t at = go_layout(walk)->g_offset_at;
    uint64_t offset =
        at ? rw_word_at(walk, at + walk->cursor.runtime.load_bias) : go_layout(walk)->g_offset;
    uint64_t g = rw_word_at(walk, walk->cursor.thread_pointer + offset);
    return g ? rw_word_at(walk, g + GO_M) : 0;
}

RW_INLINE uint64_t go_current(Walk *walk, uint64_t m) {
    return m ? rw_word_at(walk, m + go_layout(walk)->m_current) : 0;
}

RW_INLINE uint64_t go_system_sp(Walk *walk, uint64_t m) {
    return rw_word_at(walk, rw_word_at(walk, m + GO_M_G0) + GO_SAVED_SP);
}

// A callback may move the goroutine's stack, so asmcgocall saves `g` and the depth in that stack.
// If it did not switch stacks, it saves 0 and the stack pointer.
RW_INLINE Ending go_leave_c(Walk *walk, uint64_t saved_at, uint64_t frame_size) {
    uint64_t g = rw_word_at(walk, saved_at), sp = rw_word_at(walk, saved_at + GO_SAVED_DEPTH);
    if (g)
        sp = rw_word_at(walk, g + GO_STACK_HIGH) - sp;
    return rw_go_return(walk, sp, frame_size);
}

// cgocallback has a frame on the goroutine's stack and one on g0's. The latter holds
// g0's previous saved sp, which leads to the next outer callback.
RW_INLINE Ending go_leave_callback(Walk *walk, uint64_t m, uint64_t frame_size) {
    uint64_t sp = go_state(walk)->next_callback ?: go_system_sp(walk, m);
    go_state(walk)->next_callback = rw_word_at(walk, sp + GO_SAVED_SYSTEM_SP);
    return rw_go_return(walk, sp, frame_size);
}

// The index of the stack-switching function that holds this ELF address, or GO_FUNCTIONS.
RW_FUNCTION uint32_t rw_go_function(Walk *walk, uint64_t address) {
    for (uint32_t index = 0; walk && index < GO_FUNCTIONS; index++) {
        const GoFunction *function = &go_layout(walk)->functions[index];
        if (address - function->address < function->size)
            return index;
    }
    return GO_FUNCTIONS;
}

// Captures whichever of the goroutine's stack and g0's the snapshot would lack.
RW_FUNCTION Ending rw_go_capture(Walk *walk) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    uint64_t m = rw_go_machine(walk), g = go_current(walk, m);
    if (!g)
        return ENDING_WHOLE;
    uint64_t low = rw_word_at(walk, g + GO_STACK_LOW), high = rw_word_at(walk, g + GO_STACK_HIGH);
    uint64_t saved = rw_word_at(walk, g + GO_SAVED_SP), system = go_system_sp(walk, m);
    rw_word_at(walk, g + GO_SAVED_PC);
    rw_word_at(walk, g + go_layout(walk)->functions[GO_MORESTACK].mark);
    RW_TRY(walk->room.failure);
    if (walk->cursor.registers[REGISTER_SP] - low >= high - low) {
        uint64_t start = high - low > GO_SMALL_STACK && saved - low < high - low ? saved : low;
        rw_capture_range(walk, start, high - start);
    } else if (system - GO_HEAP >= GO_HEAP_SIZE) {
        // Go makes its own threads' stacks on its heap. Only one that C made can be in a callback.
        rw_capture_range(walk, system, 0);
    }
    return ENDING_WHOLE;
}

// Leaves a function whose caller depends on which stack the thread is on.
RW_INLINE Ending go_leave_switch(Walk *walk, uint64_t index, const GoFunction *function,
                                 uint64_t offset) {
    uint64_t sp = walk->cursor.registers[REGISTER_SP], frame_size = function->frame_size;
    // mcall makes its only call on g0's stack.
    if (index == GO_MCALL && !rw_is_leaf(walk))
        return rw_keep(walk, walk->cursor.runtime.frame) ?: ENDING_WHOLE;
    uint64_t m = rw_go_machine(walk), g = go_current(walk, m);
    bool on_goroutine =
        g && sp >= rw_word_at(walk, g + GO_STACK_LOW) && sp < rw_word_at(walk, g + GO_STACK_HIGH);
    if (index == GO_CALLBACK && on_goroutine)
        return rw_is_leaf(walk) ? ENDING_RUNTIME_LOST : go_leave_callback(walk, m, frame_size);
    if (index == GO_CALLBACK || on_goroutine || !offset)
        return go_leave_in_place(walk, offset, frame_size);
    if (index == GO_CGOCALL)
        return rw_is_leaf(walk) ? ENDING_RUNTIME_LOST
                                : go_leave_c(walk, sp + function->mark, frame_size);
    // The scheduler runs on behalf of no goroutine: the one that it has picked is not its caller.
    if (index == GO_MCALL || go_state(walk)->is_scheduling || (!g && !rw_is_leaf(walk)))
        return rw_keep(walk, walk->cursor.runtime.frame) ?: ENDING_WHOLE;

    // That leaves systemstack and morestack, which both switch to g0's saved stack pointer.
    uint64_t pushed = index == GO_MORESTACK ? GO_MORESTACK_PUSHES : 0;
    uint64_t saved =
        g && sp + pushed == go_system_sp(walk, m) ? rw_word_at(walk, g + GO_SAVED_SP) : 0;
    if (!saved)
        return ENDING_RUNTIME_LOST;
    if (index == GO_MORESTACK)
        return go_resume_grower(walk, rw_word_at(walk, g + GO_SAVED_PC), saved, g + function->mark);
    return rw_go_return(walk, saved, frame_size);
}

// Labels the stack with its goroutine's ID, and then with one of its labels at each step.
RW_INLINE Ending go_label(Walk *walk) {
    GoLabels *labels = &go_state(walk)->labels;
    if (walk->cursor.runtime.steps) {
        RW_TRY(go_keep_label(walk, labels));
    } else {
        const GoLayout *layout = go_layout(walk);
        uint64_t g = go_current(walk, rw_go_machine(walk));
        walk->room.failure = 0;
        go_begin_labels(walk, labels, layout->g_labels ? rw_guess(walk, g, layout->g_labels) : 0);
        uint64_t id = layout->g_id ? rw_guess(walk, g, layout->g_id) : 0;
        if (id)
            RW_TRY(rw_label_value(walk, GO_ID, id));
    }
    if (labels->slot < labels->slots)
        return ENDING_STEPPED;
    return rw_is_capturing(walk) ? rw_go_capture(walk) : rw_decline(walk);
}

RW_INLINE Ending go_step(Walk *walk) {
    if (rw_unlikely(rw_is_capturing(walk)) || walk->cursor.runtime.steps)
        return go_label(walk);
    uint64_t offset = walk->cursor.registers[REGISTER_PC] - walk->cursor.runtime.load_bias, sp = 0;
    uint64_t index = rw_go_function(walk, offset - !rw_is_leaf(walk));
    RW_OPAQUE(index);
    if (index >= GO_FUNCTIONS)
        return rw_decline(walk);
    const GoFunction *function = &go_layout(walk)->functions[index];
    offset -= function->address;
    // The register that leads to it is lost with the first switch.
    if (GO_G_STAYS_IN_REGISTER && !go_state(walk)->machine)
        go_state(walk)->machine = go_machine_of(walk, rw_register_or_zero(walk, GO_G_REGISTER));
    switch (index) {
    case GO_EXIT:
        return go_label(walk);
    case GO_SCHEDULE:
        go_state(walk)->is_scheduling = true;
        return rw_decline(walk);
    case GO_CROSSCALL:
        return go_back_to_c(walk);
    case GO_NANOTIME:
    case GO_NOW:
        if (offset < function->mark)
            return go_leave_prologue(walk, offset, function->frame_size);
        RW_TRY(rw_register(walk, &sp, GO_KEPT_SP));
        return rw_go_return(walk, sp, function->frame_size);
    default:
        return go_leave_switch(walk, index, function, offset);
    }
}

RW_DEFINE_STEPS(go_step)
