// SPDX-License-Identifier: MIT OR Apache-2.0
// Gives our functions to a program that asks the C library's own handle for them, as Python's
// ctypes does. Its calls would otherwise pass us by, and what it freed would look leaked.
//
// Our dlsym has only hidden symbol versions. So glibc binds programs to it, and our own references,
// which have no version, to the real one. musl never binds to it.

#include "common.h"
#include "versions.h"

#include <string.h>

const char *own_path;
static void *own_handle;

void open_own_handle(void) {
    Dl_info file;
    own_path = dladdr(&own_path, &file) ? file.dli_fname : NULL;
    own_handle = own_path ? UNSAMPLED(dlopen(own_path, RTLD_LAZY | RTLD_NOLOAD)) : NULL;
}

static void *ours_if_next(void *handle, const char *name) {
    void *found = dlsym(handle, name);
    for (struct next *each = __start_nexts; found && own_handle && each < __stop_nexts; each++) {
        if (found == each->function && !strcmp(name, each->name))
            return dlsym(own_handle, name);
    }
    return found;
}

// The two special handles depend on dlsym's caller, so that must be a tail call.
#define DLSYM(function, version)                                                                   \
    __asm__(".symver " #function ", dlsym@" version);                                              \
    EXPORTED void *function(void *handle, const char *name) {                                      \
        bool is_special = handle == RTLD_NEXT || handle == RTLD_DEFAULT;                           \
        return (is_special ? dlsym : ours_if_next)(handle, name);                                  \
    }

DLSYM(rw_dlsym_of_libdl, OLDEST_GLIBC)
DLSYM(rw_dlsym_of_libc, "GLIBC_2.34")
