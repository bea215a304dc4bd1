// Makes its own stack hard to walk. usage: unruly scribble|stonewall|doze COUNT
// build unruly: gcc -O2 -fomit-frame-pointer $UNPROTECTED -pthread $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "loaded.h"

#define WORDS 64
#define STACK_SIZE (16 * PAGE)

static long count;
static sem_t arrived, released;

FRAME void work(void) { spin(0.001); }

static uint64_t noise(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005 + 1442695040888963407;
    return state ^ state >> 29;
}

// Overwrites its own return address and its callers' frames, with nothing that is code.
FRAME void scribble(long round) {
    volatile uint64_t *frames = __builtin_frame_address(0);
    uint64_t saved[WORDS];
    for (int index = 0; index < WORDS; index++) {
        uint64_t choices[] = {noise(), noise() >> 18, -1, 0, (uintptr_t)frames, (uintptr_t)&count};
        saved[index] = frames[index];
        frames[index] = choices[round % (sizeof(choices) / sizeof(*choices))];
    }
    probed();
    work();
    for (int index = 0; index < WORDS; index++)
        frames[index] = saved[index];
}

FRAME void scribbles(void) {
    volatile char room[8 * WORDS];
    for (long round = 0; round < count; round++)
        scribble(round + (room[0] = 0));
}

// The first page of the caller's padding, all of which lies between two frames.
static __thread char *padding;

FRAME void padded(void (*callee)(void)) {
    char room[4 * PAGE];
    padding = (char *)((uintptr_t)(room + PAGE) & -PAGE);
    callee();
    __asm__ volatile("" : : "r"(room) : "memory");
}

// The pages from the padding to the end of that frame, with its return address.
#define HIDDEN (4 * PAGE)

FRAME void *stuck(void *page) { return (void *)(long)*(volatile char *)page; }

// Nobody answers its faults, and only its own second thread may cause one.
FRAME void stonewall(void) {
    static char saved[HIDDEN];
    int faults = syscall(SYS_userfaultfd, O_NONBLOCK);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(uintptr_t)padding, HIDDEN}, UFFDIO_REGISTER_MODE_MISSING};
    memcpy(saved, padding, HIDDEN);
    DEMAND(!ioctl(faults, UFFDIO_API, &api) && !ioctl(faults, UFFDIO_REGISTER, &range));
    madvise(padding, HIDDEN, MADV_DONTNEED);
    pthread_t other;
    pthread_create(&other, NULL, stuck, padding);
    struct uffd_msg fault;
    while (read(faults, &fault, sizeof(fault)) < 0)
        usleep(1000);
    for (long round = 0; round < count; round++) {
        probed();
        work();
    }
    DEMAND(!conclude() && read(faults, &fault, sizeof(fault)) < 0);
    close(faults);
    pthread_join(other, NULL);
    memcpy(padding, saved, HIDDEN);
}

FRAME void doze(void) {
    madvise(padding, HIDDEN, MADV_DONTNEED);
    sem_post(&arrived);
    sem_wait(&released);
    STAY();
}

// Its own frame keeps the thread's variables clear of the hidden pages.
FRAME void *enter(void *callee) {
    volatile char room[2 * PAGE];
    padded((void (*)(void))callee);
    return (void *)(long)(room[0] = 0);
}

static pthread_t start(void (*callee)(void), int sharing) {
    pthread_t thread;
    pthread_attr_t attributes;
    void *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_SIZE);
    DEMAND(!pthread_create(&thread, &attributes, enter, callee));
    return thread;
}

// A few threads sleep on evicted pages before a second cue, and COUNT of them after it.
static void dozes(void) {
    for (int first = 0; first < 20; first++) {
        pthread_t thread = start(doze, MAP_SHARED);
        sem_wait(&arrived);
        usleep(10000);
        sem_post(&released);
        pthread_join(thread, NULL);
    }
    await_cue("cued");
    pthread_t *threads = calloc(count, sizeof(*threads));
    for (long index = 0; index < count; index++) {
        threads[index] = start(doze, MAP_SHARED);
        sem_wait(&arrived);
    }
    usleep(50000);
    for (long index = 0; index < count; index++)
        sem_post(&released);
    for (long index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
}

int main(int words_count, char **words) {
    count = atol(words[2]);
    sem_init(&arrived, 0, 0);
    sem_init(&released, 0, 0);
    await_cue("cued");
    if (!strcmp(words[1], "stonewall"))
        return pthread_join(start(stonewall, MAP_PRIVATE), NULL);
    (strcmp(words[1], "doze") ? scribbles : dozes)();
    return conclude();
}
