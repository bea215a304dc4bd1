// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stack locators: BPF functions that find the frames of a runtime that keeps its stack elsewhere.
// docs/reference/locators.md is the manual. No header of the kernel or of libbpf is needed.
#pragma once

// The numbers of registers.
#include "rootward/arch.h"

// The walk that a locator is a part of. Pass it on as it is.
typedef unsigned int rootward_walk;
typedef unsigned long long rootward_word;

// Where the locator applies. Give at least one file, and at least one kind of code in it.

// Programs and libraries with this base name, in which * stands for any text.
#define ROOTWARD_FILE(pattern) ROOTWARD__DECLARE(2, 0, pattern)
// The locator is called for each frame of the function with this symbol.
#define ROOTWARD_FUNCTION(symbol) ROOTWARD__DECLARE(3, 0, symbol)
// The locator is called for each frame in code that has no unwind information.
#define ROOTWARD_CODE_WITHOUT_CFI() ROOTWARD__DECLARE(4, 0, "")

// Each of these declares `name` for the functions below. A locator may have 16 in all.

// For rootward_address: a variable or function of the file, or a thread-local variable.
#define ROOTWARD_SYMBOL(name, symbol) ROOTWARD__NAME(5, name, symbol)
#define ROOTWARD_THREAD_LOCAL(name, symbol) ROOTWARD__NAME(6, name, symbol)
// For rootward_frame: the value is an address in native code, and is symbolized as usual.
#define ROOTWARD_NAMED_BY_ADDRESS(name) ROOTWARD__NAME(7, name, "")
// The value is the address of a string, of which at most 127 bytes are read.
#define ROOTWARD_NAMED_BY_STRING(name) ROOTWARD__NAME(8, name, "")
// The value is looked up in a file of `START SIZE NAME` lines. In its path, %p is the process ID.
#define ROOTWARD_NAMED_BY_MAP(name, path) ROOTWARD__NAME(9, name, path)
// For rootward_label and rootward_label_string: a pprof label with this key.
#define ROOTWARD_LABEL(name, key) ROOTWARD__NAME(10, name, key)

// Begins the locator's definition. It is called once for a native frame, and again each time it
// returns ROOTWARD_AGAIN. Its frames are shown as that frame's callees, so give the innermost
// first.
#define ROOTWARD_LOCATOR(walk)                                                                     \
    ROOTWARD__DECLARE(1, 0, "");                                                                   \
    __attribute__((noinline)) int rootward__locator_0(rootward_walk walk)

// A locator returns one of these, or the result of rootward_go_on.
enum {
    // Go on to the native frame's caller, as without a locator.
    ROOTWARD_NATIVE,
    // Call the locator again, for the same native frame.
    ROOTWARD_AGAIN,
    // The native frame is the outermost, and the stack is whole.
    ROOTWARD_ROOT,
    // Truncate the stack here: the runtime's memory is not as expected.
    ROOTWARD_LOST,
};

// The results below need no error checks. A function that fails returns 0, and this call of the
// locator is undone. If a page was absent, the call is repeated once the page is in memory.
// Otherwise the stack is truncated, with the reason.

// The eight bytes at an address in the target. Reads of neighbouring bytes come from a cache.
extern rootward_word rootward_read(rootward_walk walk, rootward_word address);
// The address of a declared symbol, or 0 for a thread-local variable that is not allocated yet.
extern rootward_word rootward_address(rootward_walk walk, int symbol);
// A register, as it is in the native frame.
extern rootward_word rootward_register(rootward_walk walk, int number);
// The address above the native frame's locals and return address, or 0 if its CFI does not say.
extern rootward_word rootward_frame_end(rootward_walk walk);

// Iterators over an array or a linked list of frames. A locator may use only one. Each returns the
// address of one entry, innermost first, and 0 after the last. It advances after a call of the
// locator that keeps a frame or returns ROOTWARD_AGAIN, and keeps its position between native
// frames.
extern rootward_word rootward_array(rootward_walk walk, rootward_word outermost,
                                    rootward_word count, long long stride);
extern rootward_word rootward_list(rootward_walk walk, rootward_word innermost,
                                   long long caller_offset);

// Four words, numbered from 0, that are zero when a stack's walk begins and last until it ends.
extern rootward_word rootward_state(rootward_walk walk, int index);
extern int rootward_set_state(rootward_walk walk, int index, rootward_word value);

// Adds a frame. `naming` is declared with a ROOTWARD_NAMED_BY_ macro. With ROOTWARD_NAMED_BY_MAP,
// only the low 52 bits of the value are kept.
extern int rootward_frame(rootward_walk walk, int naming, rootward_word value);
// Labels the stack with a number of up to 52 bits, or a string. A key keeps its first value.
extern int rootward_label(rootward_walk walk, int label, rootward_word number);
extern int rootward_label_string(rootward_walk walk, int label, rootward_word address);

// Return this to continue the walk at a return address, with the stack pointer as it is after the
// return. The only other registers known there are those given to rootward_set_register in this
// call.
extern int rootward_go_on(rootward_walk walk, rootward_word return_address, rootward_word sp);
extern int rootward_set_register(rootward_walk walk, int number, rootward_word value);

// The rest serves the macros above, and is not for direct use.

// Without this, clang 14 puts a constant table in one section and its type in another, and libbpf
// rejects the object.
#pragma clang section rodata = ".rodata"

struct rootward__declaration {
    unsigned int kind, index;
    char text[248];
};

#define ROOTWARD__JOIN(a, b) a##b
#define ROOTWARD__AT(kind, line) ROOTWARD__JOIN(rootward__one_##kind##_to_a_line_, line)
#define ROOTWARD__RECORD(variable, kind, index, text)                                              \
    _Static_assert(sizeof(text) <= 248, "the text may have 247 bytes");                            \
    static const struct rootward__declaration variable                                             \
        __attribute__((used, section(".rootward_locator"))) = {kind, index, text}
#define ROOTWARD__DECLARE(kind, index, text)                                                       \
    ROOTWARD__RECORD(ROOTWARD__AT(kind, __LINE__), kind, index, text)
#define ROOTWARD__NAME(kind, name, text)                                                           \
    enum { name = __COUNTER__ };                                                                   \
    _Static_assert(name < 16, "a locator may declare 16 names");                                   \
    ROOTWARD__RECORD(rootward__declared_##name, kind, name, text)
