// Reaches probes a known number of times by two paths. usage: probed [COUNT]
// build probed: gcc -O2 -fomit-frame-pointer -pthread $SOURCE -o $OUTPUT

#define _SDT_HAS_SEMAPHORES 1
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sdt.h>
#include <unistd.h>

#include "machine.h"
#include "spin.h"

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore;
static long count;

// It opens with an instruction that the kernel emulates, which is ten times as fast as stepping.
FRAME long target(long value) {
    __asm__ volatile("nop" : "+r"(value));
    return value + 1;
}

// Never called: only its first instruction matters.
__asm__(".text\n.type vector_first, @function\nvector_first:\n" UNPROBEABLE
        "\nret\n.size vector_first, . - vector_first\n");

static void *choose(void) { return target; }
long chosen(long) __attribute__((ifunc("choose")));

FRAME long reach(long sum) {
    if (shop_sale_semaphore)
        STAP_PROBE1(shop, sale, sum);
    getppid();
    return target(sum) + 1;
}

FRAME long often(long sum) {
    for (long round = 0; round < count - count / 4; round++)
        sum = reach(sum);
    return sum;
}

FRAME void *seldom(void *sum) {
    for (long round = 0; round < count / 4; round++)
        sum = (void *)reach((long)sum);
    return sum;
}

int main(int words_count, char **words) {
    count = words_count > 1 ? atol(words[1]) : 1;
    pthread_t other;
    void *its_sum;
    pthread_create(&other, NULL, seldom, NULL);
    long sum = often(0);
    pthread_join(other, &its_sum);
    printf("%ld\n", sum + (long)its_sum);
    return 0;
}
