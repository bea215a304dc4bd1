// Puts uretprobes on its own functions, as another tracer might. It spins under two of them, and
// then calls a third without pause. It fails unless the kernel took a return address.
// build return-probes: gcc -O2 -no-pie $SOURCE -o $OUTPUT

#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "machine.h"
#include "spin.h"

extern char __executable_start[], etext[];

static void probe_return(void (*function)(void)) {
    struct perf_event_attr event = {
        .size = sizeof(event),
        .config = 1, // The PMU's `retprobe` bit.
        .uprobe_path = (uintptr_t) "/proc/self/exe",
        .probe_offset = (char *)function - __executable_start,
    };
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    if (!type || fscanf(type, "%u", &event.type) != 1 ||
        syscall(SYS_perf_event_open, &event, 0, -1, -1, 0) < 0)
        err(1, "cannot place a uretprobe");
}

FRAME void inner(void) {
    if ((char *)__builtin_return_address(0) < etext)
        errx(1, "the return address was not replaced");
    spin_for_samples(100);
}

FRAME void middle(void) {
    inner();
    STAY();
}

FRAME void outer(void) {
    middle();
    STAY();
}

// It starts with a one-byte push, so the rule just past the breakpoint is not yet true.
FRAME void brief(void) { __asm__ volatile("" ::: PRESERVED); }

FRAME void call_often(void) {
    double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + 0.2;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int round = 0; round < 100; round++)
            brief();
}

int main(void) {
    probe_return(inner);
    probe_return(outer);
    probe_return(brief);
    outer();
    call_often();
    return 0;
}
