// The kernel's own count of waits. A sleep is none if its timer fires before the thread has left
// its CPU, as when a hypervisor takes that CPU away.
#pragma once

#include <sys/resource.h>

static inline long times_blocked(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

#define UNTIL_BLOCKED(call)                                                                        \
    for (long before = times_blocked(); times_blocked() == before;)                                \
    call
