// Fixed work in four functions: 90 rounds in three of them, and as many as it is told in `check`.

#include <stdlib.h>

#define STEP(name)                                                                                 \
    __attribute__((noipa)) static void name(int rounds) {                                          \
        unsigned long value = 1;                                                                   \
        for (long count = 0; count < rounds * 170000L; count++) {                                  \
            value *= value | 3;                                                                    \
            __asm__ volatile("" : "+r"(value));                                                    \
        }                                                                                          \
    }

STEP(parse)
STEP(plan)
STEP(check)
STEP(emit)

int main(int, char **words) {
    for (int request = 0; request < 50; request++) {
        parse(40);
        plan(30);
        check(atoi(words[1]));
        emit(20);
    }
}
