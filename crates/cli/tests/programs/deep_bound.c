// Has a library that is bound straight to the C library free a block, in a parent and in its child.
// build deep-bound: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT
// build deep-bound.so: gcc -O2 -fno-builtin -DLIBRARY -shared -fPIC $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY
void release(void *block) { free(block); }
#else
int main(void) {
    // This is found only if the loader takes the program for dlopen's caller.
    void *library = dlopen("$ORIGIN/deep-bound.so", RTLD_NOW | RTLD_DEEPBIND);
    if (!library)
        return 1;
    void (*release)(void *) = dlsym(library, "release");
    if (fork())
        wait(NULL);
    release(malloc(100000));
}
#endif
