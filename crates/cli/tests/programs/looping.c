// Functions whose loops start at their first instruction. Each is called 100 times.
// build looping: gcc -Os -fcf-protection=none $SOURCE -o $OUTPUT

#include "spin.h"

FRAME void tested_last(volatile int *left) {
    while (--*left)
        ;
}

FRAME int tested_first(volatile int *left) {
    for (;;) {
        if (!*left)
            return 0;
        if (*left == 1000)
            abort();
        --*left;
    }
}

int main(void) {
    for (int call = 0; call < 100; call++) {
        volatile int left = 1 + call % 7;
        tested_last(&left);
        left = call % 7;
        tested_first(&left);
    }
}
