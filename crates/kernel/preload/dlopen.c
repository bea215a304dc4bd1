// SPDX-License-Identifier: MIT OR Apache-2.0
// Tells rootward of a library that is loaded with RTLD_DEEPBIND. Its calls go straight to the C
// library, so what it frees would look leaked.
//
// The search for a library depends on who asks for it, so the real functions get tail calls.

#include "common.h"

static bool is_bypassed;

void note_if_bypassed(void) {
    if (is_bypassed)
        note(HEAP_BYPASSED, NULL, 0);
}

void note_bypass(void) {
    if (!is_bypassed) {
        is_bypassed = true;
        note_if_bypassed();
    }
}

static void note_flags(int flags) {
    if (flags & RTLD_DEEPBIND && IS_GLIBC)
        note_bypass();
}

EXPORTED void *dlopen(const char *path, int flags) {
    note_flags(flags);
    return NEXT(dlopen)(path, flags);
}

EXPORTED void *dlmopen(Lmid_t namespace, const char *path, int flags) {
    note_flags(flags);
    return IS_GLIBC ? NEXT(dlmopen)(namespace, path, flags) : NULL;
}
