// Looks up the allocator in the C library's own handle, as Python's ctypes does.
// build by-handle-musl: musl-gcc -O2 -fno-builtin $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>

#include "spin.h"

static void *volatile sink;

FRAME void freed_1_300_0_0(void (*release)(void *)) { release(sink = malloc(300)); }

FRAME void leaked_1_400_1_400(void *(*allocate)(size_t)) { sink = allocate(400); }

int main(void) {
    void *libc = dlopen("libc.so", RTLD_NOW);
    assert(libc && !dlerror() && !dlsym(libc, "absent") && dlerror());
    assert(dlsym(RTLD_NEXT, "malloc") == dlsym(RTLD_DEFAULT, "malloc"));
    assert(dlsym(RTLD_NEXT, "free") == dlsym(RTLD_DEFAULT, "free"));
    void *(*look_up)(void *, const char *) = dlsym(libc, "dlsym");
    freed_1_300_0_0(look_up(libc, "free"));
    leaked_1_400_1_400(dlsym(libc, "malloc"));
    return 0;
}
