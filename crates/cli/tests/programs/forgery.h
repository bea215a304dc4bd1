// For native code that spoils a runtime's stack above it.
#pragma once

#include <stdint.h>
#include <time.h>

#define FORGERY(name)                                                                              \
    __attribute__((noipa, unused)) static void under_##name(void) {                                \
        for (clock_t end = clock() + CLOCKS_PER_SEC / 12; clock() < end;) {                        \
            for (volatile int round = 0; round < 10000; round++) {                                 \
            }                                                                                      \
        }                                                                                          \
    }

FORGERY(nothing)
FORGERY(circle)
FORGERY(wild_caller)
FORGERY(wild_return)
FORGERY(no_method)
FORGERY(wild_method)

// Works for a while under a function of this name, with a word of the stack replaced.
#define FORGE(name, word, value)                                                                   \
    do {                                                                                           \
        uint64_t true_value = word;                                                                \
        *(volatile uint64_t *)&word = value;                                                       \
        under_##name();                                                                            \
        *(volatile uint64_t *)&word = true_value;                                                  \
    } while (0)
