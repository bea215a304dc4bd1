// Has a library that is bound straight to the C library free a block, in a parent and in its child.
// usage: deep-bound dlopen|dlmopen|default|handle|next
// build deep-bound: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT
// build deep-bound.so: gcc -O2 -fno-builtin -DLIBRARY -shared -fPIC $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef LIBRARY
void release(void *block) { free(block); }

void release_by_next(void *block) { ((void (*)(void *))dlsym(RTLD_NEXT, "free"))(block); }
#else
int main(int count, char **words) {
    // This is found only if the loader takes the program for dlopen's caller.
    const char *path = "$ORIGIN/deep-bound.so", *how = words[1];
    int is_by_next = !strcmp(how, "next"), flags = RTLD_NOW | (is_by_next ? 0 : RTLD_DEEPBIND);
    void *(*load)(const char *, int) = dlopen;
    if (!strcmp(how, "default"))
        load = dlsym(RTLD_DEFAULT, "dlopen");
    if (!strcmp(how, "handle"))
        load = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlopen");
    void *library = strcmp(how, "dlmopen") ? load(path, flags) : dlmopen(LM_ID_BASE, path, flags);
    if (!library)
        return 1;
    void (*release)(void *) = dlsym(library, is_by_next ? "release_by_next" : "release");
    if (fork())
        wait(NULL);
    release(malloc(100000));
}
#endif
