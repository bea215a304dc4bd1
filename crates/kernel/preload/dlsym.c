// SPDX-License-Identifier: MIT OR Apache-2.0
// Gives our functions to a program that asks the C library's own handle for them, as Python's
// ctypes does. Its calls would otherwise pass us by, and what it freed would look leaked.
// Those of a library that asks with RTLD_NEXT do pass us by, and rootward is told.

#include "common.h"
#include "versions.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

extern __typeof__(free) __libc_free __attribute__((weak));

// musl's list of libraries, for debuggers.
extern struct r_debug *_dl_debug_addr __attribute__((weak));

const char *own_path;
static void *own_handle;

// The file must define the name. glibc relocates a dynamic section, and musl does not.
static void *defined_in(const struct link_map *file, const char *name) {
    ElfW(Addr) bias = IS_GLIBC ? 0 : file->l_addr;
    const ElfW(Sym) *symbol = NULL;
    const char *names = NULL;
    for (const ElfW(Dyn) *entry = file->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SYMTAB)
            symbol = (void *)(bias + entry->d_un.d_ptr);
        else if (entry->d_tag == DT_STRTAB)
            names = (void *)(bias + entry->d_un.d_ptr);
    }
    while (strcmp(names + symbol->st_name, name))
        symbol++;
    return (void *)(file->l_addr + symbol->st_value);
}

// musl's loader is its C library.
static void *defined_by_musl(const char *name) {
    const struct link_map *musl = _dl_debug_addr->r_map;
    while (musl->l_addr != _dl_debug_addr->r_ldbase)
        musl = musl->l_next;
    return defined_in(musl, name);
}

void *find_dlsym(void) {
    if (!IS_GLIBC)
        return defined_by_musl("dlsym");
    // dlvsym lies beside dladdr1: in libc, or before glibc 2.34 in libdl.
    Dl_info unused;
    void *file = NULL;
    dladdr1(dladdr1, &unused, &file, RTLD_DL_LINKMAP);
    __typeof__(dlvsym) *real_dlvsym = defined_in(file, "dlvsym");
    return real_dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
}

void open_own_handle(void) {
    Dl_info file;
    own_path = dladdr(&own_path, &file) ? file.dli_fname : NULL;
    own_handle = own_path ? UNSAMPLED(dlopen(own_path, RTLD_LAZY | RTLD_NOLOAD)) : NULL;
}

static void *ours_if_next(void *found, const char *name) {
    if (own_handle && found == real_dlsym() && !strcmp(name, "dlsym"))
        return real_dlsym()(own_handle, name);
    for (struct next *each = __start_nexts; found && own_handle && each < __stop_nexts; each++) {
        if (found == each->function && !strcmp(name, each->name))
            return real_dlsym()(own_handle, name);
    }
    return found;
}

static bool is_in_program(const void *address) {
    Dl_info file, program;
    return dladdr(address, &file) && dladdr((void *)getauxval(AT_ENTRY), &program) &&
           file.dli_fbase == program.dli_fbase;
}

// A library after this one gets the C library's function. That is as it should be if we call the
// library, which then stands between us.
static bool is_bypassing(const char *name, const void *caller) {
    return (!strcmp(name, "free") || !strcmp(name, "realloc")) &&
           NEXT(free) == (IS_GLIBC ? __libc_free : defined_by_musl("free")) &&
           !is_in_program(caller);
}

// Whether the handle is one of the two whose search depends on the caller. That needs a tail call.
static bool is_special(void *handle, const char *name, const void *caller) {
    if (handle == RTLD_NEXT && is_bypassing(name, caller))
        note_bypass();
    return handle == RTLD_NEXT || handle == RTLD_DEFAULT;
}

EXPORTED void *dlsym(void *handle, const char *name) {
    if (is_special(handle, name, __builtin_return_address(0)))
        return real_dlsym()(handle, name);
    return ours_if_next(real_dlsym()(handle, name), name);
}

EXPORTED void *dlvsym(void *handle, const char *name, const char *version) {
    if (!IS_GLIBC)
        return dlsym(handle, name);
    __typeof__(dlvsym) *next = NEXT(dlvsym);
    if (is_special(handle, name, __builtin_return_address(0)))
        return next(handle, name, version);
    return ours_if_next(next(handle, name, version), name);
}
