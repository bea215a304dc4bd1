// The C that Threads.hs calls.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "machine.h"
#include "spin.h"

long c_micros(void) { return seconds_of(CLOCK_THREAD_CPUTIME_ID) * 1e6; }

static __thread long burnt;

static void burn(void) { spin(burnt / 1e6); }

// With ODD_CALL, it burns under a frame that needs a snapshot.
FRAME long c_burn(long micros) {
    SPOIL();
    const char *library = getenv("ODD_CALL");
    burnt = micros;
    if (library)
        ((void (*)(void (*)(void)))dlsym(dlopen(library, RTLD_NOW), "odd_call"))(burn);
    else
        spin(micros / 1e6);
    return micros;
}

FRAME long c_call_back(long (*callback)(long), long micros) {
    SPOIL();
    return callback(micros) + 1;
}

// The info tables of the runtime's frames lie among its code, so a walk from getppid misses them.
FRAME long c_drop_code(long value) {
    extern char _init[], _fini[];
    char *start = (char *)((unsigned long)_init & -4096ul);
    if (madvise(start, _fini - start, MADV_DONTNEED))
        abort();
    return value + getppid();
}
