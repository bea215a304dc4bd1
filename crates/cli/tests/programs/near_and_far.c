// Does the same work in turn at the top of its stack and 400 KiB down, a few samples at a time.
// With `kernel`, a longer read of /dev/urandom takes the place of the deep work.
// build near-and-far: gcc -O2 -fno-optimize-sibling-calls $SOURCE -o $OUTPUT
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

KEPT void work(void) {
    for (volatile int turn = 0; turn < 3000000; turn++)
        ;
}

KEPT void shallow(void) { work(); }

KEPT void deep(int depth) {
    volatile char room[4096];
    room[0] = 0;
    depth ? deep(depth - 1) : work();
}

int main(int count, char **words) {
    static char bytes[4 << 20];
    int random = open("/dev/urandom", O_RDONLY);
    while (clock() < (count > 1 ? 1 : 3) * CLOCKS_PER_SEC) {
        shallow();
        if (count == 1)
            deep(100);
        else if (read(random, bytes, sizeof(bytes)) < 0)
            return 1;
    }
}
