// Functions whose loops start at their first instruction. Each is called 100 times; or with an
// argument, one is called and stays.
// build looping: gcc -Os -fcf-protection=none $SOURCE -o $OUTPUT
// build looping-O2: gcc -O2 -no-pie -fno-pic -fcf-protection=none $SOURCE -o $OUTPUT

#include <stdio.h>

#include "spin.h"

FRAME void tested_last(volatile unsigned long *left) {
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

__attribute__((noinline, cold)) void rarely(volatile int *left) { left[1]++; }

FRAME void through_cold_part(volatile int *left) {
    for (;;) {
        int now = --*left;
        if (now <= 0)
            return;
        if (now == 5) {
            rarely(left);
            left[2]++;
        }
    }
}

FRAME int through_table(volatile int *left) {
    for (;;) {
        switch (--*left & 7) {
        case 0:
            return 1;
        case 1:
            left[1]++;
            break;
        case 2:
            left[2] += 3;
            break;
        case 4:
            left[1] ^= 5;
            break;
        case 5:
            left[1] *= 3;
            break;
        case 7:
            left[2]--;
        }
    }
}

int main(int count, char **words) {
    if (count > 1) {
        puts("ready");
        fflush(stdout);
        tested_last(&(unsigned long){0});
    }
    for (int call = 0; call < 100; call++) {
        tested_last(&(unsigned long){1 + call % 7});
        tested_first(&(int){call % 7});
        through_cold_part((int[3]){10});
        through_table((int[3]){8});
    }
}
