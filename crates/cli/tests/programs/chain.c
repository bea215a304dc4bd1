// Spins under main;outer;middle;inner for the given seconds, once it has said that it is ready.
// build chain: gcc -O2 -fomit-frame-pointer $SOURCE -o $OUTPUT
// build chain-lines: gcc -O2 -g $SOURCE -o $OUTPUT

#include <stdio.h>
#include <stdlib.h>

#include "spin.h"

FRAME void inner(double seconds) { spin(seconds); }

FRAME void middle(double seconds) {
    inner(seconds);
    STAY();
}

FRAME void outer(double seconds) {
    middle(seconds);
    STAY();
}

int main(int count, char **words) {
    puts("ready");
    fflush(stdout);
    outer(count > 1 ? atof(words[1]) : 0.3);
    return 0;
}
