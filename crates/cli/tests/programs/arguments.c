// Calls functions and the kernel with known values. For each line of EXPRESSIONS it prints the
// text, and how many of its calls of `pair` C finds it true for.
// build arguments: gcc -O2 -g $SOURCE -o $OUTPUT
// build arguments-stripped: gcc -O2 $SOURCE -o $OUTPUT

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/sdt.h>
#include <unistd.h>

#include "spin.h"

#define EXPRESSIONS(each)                                                                          \
    each(arg0 / 7 == -3 || arg0 % 5 == -2 || (arg1 >> 3 & 1 << 2) != 0 && arg1 / 9 > 100) each(    \
        -arg0 * 3 + 1 >= arg0 - (arg1 ^ 0x55) % 16 && !(~arg0 >> 1 == 4 | retval < -010))          \
        each((uint8_t)arg0 > 200 && (int8_t)arg1 <= 17 || retval == -ENOENT || (uint64_t)arg0 < 9)

#pragma GCC diagnostic ignored "-Wparentheses"

FRAME int pair(int small, double between, uint16_t wide) { return small - wide % 3; }

FRAME int look_up(const char *name) { return name[0] == 'm' ? -ENOENT : 0; }

FRAME void look_away(const char *name) { __asm__ volatile("" : : "r"(name)); }

// Nothing touches these pages, so they are not in memory when they are passed.
static const char untouched[2][1 << 20] = {{[1 << 19] = 'u', 'n'}, {[1 << 19] = '/', 'n', 'o'}};

FRAME void write_large(int file) {
    static char bytes[70000];
    for (int round = 0; round < 3; round++)
        (void)!write(file, bytes, sizeof(bytes));
}

FRAME void write_small(int file) {
    for (int size = 1; size <= 100; size++)
        (void)!write(file, untouched, size);
}

int main(void) {
    int counts[3] = {}, *count;
    for (int64_t arg0 = -100; arg0 < 100; arg0++) {
        int64_t arg1 = (uint16_t)(arg0 * arg0 * 13), retval = pair(arg0, 0.5, arg1);
        count = counts;
#define COUNT(expression) *count++ += (expression);
        EXPRESSIONS(COUNT)
        STAP_PROBE3(shop, sale, (int8_t)arg0, counts[arg0 & 1], "text");
        STAP_PROBE(shop, refund);
    }
    look_up("missing");
    look_up("missing");
    look_up("there");
    look_away(&untouched[0][1 << 19]);
    open(&untouched[1][1 << 19], O_RDONLY);
    int file = open("/dev/null", O_WRONLY);
    write_large(file);
    write_small(file);
    count = counts;
#define PRINT(expression) dprintf(1, "%d %s\n", *count++, #expression);
    EXPRESSIONS(PRINT)
    return 0;
}
