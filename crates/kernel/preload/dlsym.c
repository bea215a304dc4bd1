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

// musl's loader is its C library, and leaves its dynamic section unrelocated.
static void *defined_by_musl(const char *name) {
    const struct link_map *musl = _dl_debug_addr->r_map;
    while (musl->l_addr != _dl_debug_addr->r_ldbase)
        musl = musl->l_next;
    const ElfW(Sym) *symbol = NULL;
    const char *names = NULL;
    for (const ElfW(Dyn) *entry = musl->l_ld; entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SYMTAB)
            symbol = (void *)(musl->l_addr + entry->d_un.d_ptr);
        else if (entry->d_tag == DT_STRTAB)
            names = (void *)(musl->l_addr + entry->d_un.d_ptr);
    }
    while (strcmp(names + symbol->st_name, name))
        symbol++;
    return (void *)(musl->l_addr + symbol->st_value);
}

void *find_dlsym(void) {
    return IS_GLIBC ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : defined_by_musl("dlsym");
}

void open_own_handle(void) {
    Dl_info file;
    own_path = dladdr(&own_path, &file) ? file.dli_fname : NULL;
    own_handle = own_path ? UNSAMPLED(dlopen(own_path, RTLD_LAZY | RTLD_NOLOAD)) : NULL;
}

static void *ours_if_next(void *handle, const char *name) {
    void *found = real_dlsym()(handle, name);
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

// The two special handles depend on dlsym's caller, so that must be a tail call.
EXPORTED void *dlsym(void *handle, const char *name) {
    if (handle == RTLD_NEXT && is_bypassing(name, __builtin_return_address(0)))
        note_bypass();
    bool is_special = handle == RTLD_NEXT || handle == RTLD_DEFAULT;
    return (is_special ? real_dlsym() : ours_if_next)(handle, name);
}
