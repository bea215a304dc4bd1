// For each line of input, calls `probed` or getpgid that many times, and answers with the
// nanoseconds that a call took. usage: hitting 0|1

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// The kernel emulates a no-op, so that the trap hides as little as can be.
__attribute__((noipa)) void probed(long value) { __asm__ volatile("nop"); }

int main(int count, char **words) {
    int is_syscall = atoi(words[1]);
    dprintf(1, "%d\n", getpid());
    for (long calls; scanf("%ld", &calls) == 1;) {
        struct timespec from, to;
        clock_gettime(CLOCK_MONOTONIC, &from);
        for (long call = 0; call < calls; call++)
            is_syscall ? (void)getpgid(0) : probed(0);
        clock_gettime(CLOCK_MONOTONIC, &to);
        dprintf(1, "%f\n", ((to.tv_sec - from.tv_sec) * 1e9 + to.tv_nsec - from.tv_nsec) / calls);
    }
    return 0;
}
