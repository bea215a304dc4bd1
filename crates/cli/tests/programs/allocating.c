// Allocates and leaks known amounts, each under a function of its own. A function's name says what
// must be counted for it: the blocks and bytes that it allocates, then those that it leaks.
// usage: allocating exact | sampled LARGE SMALL | busy | peak
// With CUE set it waits for a line first.
// build allocating: gcc -O2 -g -fno-builtin -pthread $SOURCE -o $OUTPUT
// build allocating-static: gcc -O2 -fno-builtin -pthread -static $SOURCE -o $OUTPUT
// build allocating-musl: musl-gcc -O2 -fno-builtin $SOURCE -o $OUTPUT
// build allocating-musl-static: musl-gcc -O2 -fno-builtin -static $SOURCE -o $OUTPUT
// build allocating-jemalloc: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT -ljemalloc
// build allocating-jemalloc-static: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT -l:libjemalloc.a -lm
// build allocating-tcmalloc: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT -ltcmalloc_minimal
// build allocating-tcmalloc-static: gcc -O2 -fno-builtin -c $SOURCE -o $OUTPUT.o
// build allocating-tcmalloc-static: g++ $OUTPUT.o -o $OUTPUT -l:libtcmalloc_minimal.a
// build allocating-mimalloc: gcc -O2 -fno-builtin $SOURCE -o $OUTPUT -lmimalloc

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define PAGES(count) ((count) << 16)

static void *volatile kept;
static void *blocks[100];
static volatile size_t too_large = (size_t)1 << 62;

FRAME void malloc_100_100000_40_40000(void) {
    for (int index = 0; index < 100; index++)
        blocks[index] = malloc(1000);
    for (int index = 0; index < 60; index++)
        free(blocks[index]);
}

FRAME void calloc_2_3000_1_1000(void) {
    kept = calloc(10, 100);
    free(calloc(20, 100));
}

// It moves twice, and then fails to.
FRAME void realloc_3_1010100_1_1000000(void) {
    kept = realloc(realloc(realloc(NULL, 100), 10000), 1000000);
    if (realloc(kept, too_large) || malloc(too_large))
        abort();
}

FRAME void aligned_3_896_2_768(void) {
    void *block;
    if (posix_memalign(&block, 64, 128))
        abort();
    free(block);
    kept = aligned_alloc(256, 256);
    kept = memalign(128, 512);
}

FRAME void strdup_1_6_1_6(void) { kept = strdup("fives"); }

// The allocator maps this for itself, which must not count a second time.
FRAME void large_1_67108864_1_67108864(void) { kept = malloc(64 << 20); }

static void *map(size_t size, int protection) {
    return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

FRAME void mmap_3_851968_2_655360(void) {
    munmap((char *)map(PAGES(4), PROT_READ | PROT_WRITE) + PAGES(1), PAGES(2));
    kept = mremap(map(PAGES(1), PROT_READ | PROT_WRITE), PAGES(1), PAGES(8), MREMAP_MAYMOVE);
    kept = map(PAGES(100), PROT_NONE);
}

static void *release(void *block) {
    free(block);
    return NULL;
}

static void *handed;

FRAME void handed_1_777_0_0(void) { handed = malloc(777); }

FRAME void parent_1_5000_1_5000(void) { kept = malloc(5000); }

FRAME void child_2_600_1_300(void) {
    free(malloc(300));
    kept = malloc(300);
}

FRAME void before_1_4321_0_0(void) { kept = malloc(4321); }

FRAME void after_1_1234_1_1234(void) { kept = malloc(1234); }

static void exact(void) {
    malloc_100_100000_40_40000();
    calloc_2_3000_1_1000();
    realloc_3_1010100_1_1000000();
    aligned_3_896_2_768();
    strdup_1_6_1_6();
    large_1_67108864_1_67108864();
    mmap_3_851968_2_655360();
    handed_1_777_0_0();
    pthread_t other;
    pthread_create(&other, NULL, release, handed);
    pthread_join(other, NULL);
}

// The child's free of its copy leaves the parent's block in use. An exec frees everything.
static void family(char *self) {
    parent_1_5000_1_5000();
    if (!fork()) {
        free(kept);
        child_2_600_1_300();
        _exit(0);
    }
    wait(NULL);
    if (!fork()) {
        before_1_4321_0_0();
        unsetenv("CUE");
        execl(self, self, "after", NULL);
    }
    wait(NULL);
}

// Between a half and three quarters of these are sampled.
FRAME void leak_large(long count) {
    while (count--)
        kept = malloc(384 << 10);
}

FRAME void churn(long count, size_t size) {
    while (count--)
        free(malloc(size));
}

FRAME void churn_small(long count) {
    churn(count, 200);
    kept = NULL;
}

// Each block is freed a little later, so some are live whenever a burst ends.
FRAME void busy(void) {
    for (unsigned round = 0;; round++) {
        free(blocks[round % 100]);
        blocks[round % 100] = malloc(100 << 10);
    }
}

FRAME void at_peak(void) { blocks[0] = malloc(8 << 20); }

FRAME void after_peak(void) { kept = malloc(1 << 20); }

int main(int count, char **words) {
    if (getenv("CUE") && (write(1, "ready\n", 6) < 0 || read(0, &count, 1) < 0))
        abort();
    if (!strcmp(words[1], "exact")) {
        exact();
        family(words[0]);
    } else if (!strcmp(words[1], "after")) {
        after_1_1234_1_1234();
    } else if (!strcmp(words[1], "sampled")) {
        leak_large(atol(words[2]));
        churn_small(atol(words[3]));
    } else if (!strcmp(words[1], "busy")) {
        busy();
    } else {
        at_peak();
        usleep(200000);
        free(blocks[0]);
        after_peak();
        usleep(200000);
    }
    return 0;
}
