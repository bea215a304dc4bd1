// SPDX-License-Identifier: MIT OR Apache-2.0
// Tells rootward of a library that is loaded with RTLD_DEEPBIND. Its calls go straight to the C
// library, so what it frees would look leaked. The symbol versions work as in dlsym.c.

#include "common.h"
#include "versions.h"

static bool is_bypassed;

void note_if_bypassed(void) {
    if (is_bypassed)
        note(HEAP_BYPASSED, NULL, 0);
}

// The search for a library depends on dlopen's caller, so that must be a tail call.
#define DLOPEN(function, version)                                                                  \
    __asm__(".symver " #function ", dlopen@" version);                                             \
    EXPORTED void *function(const char *path, int flags) {                                         \
        if (flags & RTLD_DEEPBIND && !is_bypassed) {                                               \
            is_bypassed = true;                                                                    \
            note_if_bypassed();                                                                    \
        }                                                                                          \
        return dlopen(path, flags);                                                                \
    }

DLOPEN(rw_dlopen_of_libdl, OLDEST_GLIBC)
DLOPEN(rw_dlopen_of_libc, "GLIBC_2.34")
