// Looks up `free` by its version, which is glibc's first for the architecture.
#pragma once

#include <dlfcn.h>

typedef void Release(void *);

static Release *versioned_free(void *handle) {
    void *found = dlvsym(handle, "free", "GLIBC_2.2.5");
    return (Release *)(found ? found : dlvsym(handle, "free", "GLIBC_2.17"));
}
