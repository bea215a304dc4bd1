// For each line that it reads, does a fixed piece of work at its depth and prints the seconds
// taken. usage: deep DEPTH

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noipa)) static void work(void) {
    printf("%d\n", getpid());
    for (char line[64]; fgets(line, sizeof(line), stdin);) {
        double start = now();
        for (unsigned long round = 0, sum = 1; round < 300000000; round++) {
            sum = sum * 31 + round;
            __asm__ volatile("" : "+r"(sum));
        }
        printf("%f\n", now() - start);
    }
}

__attribute__((noipa)) static void descend(int depth) {
    depth > 1 ? descend(depth - 1) : work();
    __asm__ volatile("");
}

int main(int count, char **words) {
    setlinebuf(stdout);
    descend(atoi(words[1]));
    return 0;
}
