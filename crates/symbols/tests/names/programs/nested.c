// The tests know the numbered lines.
#include "trap.h"
#include <stdio.h>
#include <string.h>
static inline __attribute__((always_inline)) void inner(void) {
    __asm__ volatile(TRAP); // Line 6.
}

static inline __attribute__((always_inline)) void middle(void) {
    inner(); // Line 10.
}

static __attribute__((noinline)) void hidden(void) {
    middle(); // Line 14.
}

int main(int count, char **arguments) {
    hidden();
    return puts(arguments[strlen(arguments[0]) % count]);
}
