// Functions whose parameters are not where their order would put them.
// build rearranged: clang -O2 -g $SOURCE -o $OUTPUT
// build rearranged-dwarf4: clang -O2 -gdwarf-4 $SOURCE -o $OUTPUT
#include <stdio.h>

struct large {
    long words[4];
};

static __attribute__((noinline)) int drops(int unused, int first, int second) {
    return printf("%d %d\n", first, second);
}

__attribute__((noinline)) struct large returns(long first) {
    return (struct large){{first, printf("%ld\n", first)}};
}

int main(int count, char **words) {
    drops(count + 10, count + 21, count + 32);
    drops(count, count + 21, count + 7);
    return returns(count + 4).words[0] != 5;
}
