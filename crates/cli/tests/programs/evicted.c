// Works under enter;descend (30 times);WORK on a stack whose upper pages it keeps evicting.
// usage: evicted memfd|file WORK [COUNT]
// build evicted: gcc -O2 -fomit-frame-pointer -pthread $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "machine.h"
#include "spin.h"

#define PAGE LARGEST_PAGE
#define STACK_SIZE (256 * PAGE)
#define LEVELS 30

static const char *backing;
static int count, there[2], back[2];
static __thread char *stack;
static __thread int file;
static __thread void (*work)(void);

#define INLINE static inline __attribute__((always_inline))
#define DEMAND(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

// Everything from two pages above the caller's frame.
INLINE void evict(void) {
    char here;
    char *start = (char *)(((uintptr_t)&here + 2 * PAGE) & -(uintptr_t)PAGE);
    size_t size = stack + STACK_SIZE - start;
    if (!strcmp(backing, "file"))
        fsync(file);
    madvise(start, size, MADV_DONTNEED);
    if (!strcmp(backing, "file"))
        posix_fadvise(file, start - stack, size, POSIX_FADV_DONTNEED);
}

INLINE void burn(long rounds) {
    while (rounds--)
        STAY();
}

FRAME void compute(void) {
    double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + count / 1000.0;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < end) {
        evict();
        // Less than a tick, also under emulation, so that most samples meet absent pages.
        for (uint64_t start = cycles(); cycles() - start < 500000;)
            burn(1000);
    }
}

// Makes no system call until it has returned through the evicted frames.
FRAME void rush(void) {
    evict();
    burn(count * 1000L);
}

FRAME void other_work(void) { burn(100000); }

FRAME void probed(void) { STAY(); }

FRAME void hit(void) {
    for (int round = 0; round < count; round++) {
        evict();
        probed();
    }
    STAY();
}

FRAME void sleeper(void) {
    for (char byte; evict(), read(there[0], &byte, 1) == 1;)
        DEMAND(write(back[1], &byte, 1) == 1);
}

FRAME void waker(void) {
    for (int round = 0; round < count; round++) {
        char byte = 0;
        usleep(700);
        evict();
        DEMAND(write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1);
    }
    close(there[1]);
}

FRAME void doze(void) {
    evict();
    DEMAND(write(1, "ready\n", 6) == 6);
    pause();
    STAY();
}

// Nobody answers its faults, so whoever touches an evicted page waits for ever.
FRAME void stonewall(void) {
    int faults = syscall(SYS_userfaultfd, 0);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register range = {{(uintptr_t)stack, STACK_SIZE}, UFFDIO_REGISTER_MODE_MINOR};
    other_work();
    DEMAND(!ioctl(faults, UFFDIO_API, &api) && !ioctl(faults, UFFDIO_REGISTER, &range));
    compute();
    close(faults);
    STAY();
}

FRAME void descend(int levels) {
    volatile char frame[PAGE];
    frame[0] = frame[PAGE / 2] = 0;
    levels > 1 ? descend(levels - 1) : work();
    frame[1] = frame[0];
}

// The same stack, with other return addresses in it.
FRAME void impostor(int levels) {
    volatile char frame[PAGE];
    frame[0] = frame[PAGE / 2] = 0;
    levels > 1 ? impostor(levels - 1) : other_work();
    frame[1] = frame[0];
}

FRAME void enter(void) {
    for (int round = work == rush ? 600000 / count : 1; round > 0; round--) {
        descend(LEVELS);
        impostor(LEVELS);
    }
}

static void *on_evictable_stack(void *chosen) {
    work = (void (*)(void))chosen;
    file = strcmp(backing, "file") ? memfd_create("stack", 0)
                                   : open("/var/tmp", O_TMPFILE | O_RDWR, 0600);
    DEMAND(!ftruncate(file, STACK_SIZE));
    stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    memset(stack, 0, STACK_SIZE);
    ucontext_t outside, inside;
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    inside.uc_link = &outside;
    makecontext(&inside, enter, 0);
    swapcontext(&outside, &inside);
    return NULL;
}

int main(int words_count, char **words) {
    struct {
        const char *name;
        void (*work)(void);
    } kinds[] = {{"compute", compute}, {"rush", rush}, {"hit", hit},
                 {"waker", waker},     {"doze", doze}, {"stonewall", stonewall}};
    backing = words[1];
    count = words_count > 3 ? atoi(words[3]) : 1000;
    for (size_t index = 0; index < sizeof(kinds) / sizeof(*kinds); index++) {
        pthread_t other;
        if (strcmp(kinds[index].name, words[2]))
            continue;
        if (kinds[index].work == waker) {
            DEMAND(!pipe(there) && !pipe(back));
            pthread_create(&other, NULL, on_evictable_stack, sleeper);
        }
        on_evictable_stack(kinds[index].work);
        return kinds[index].work == waker ? pthread_join(other, NULL) : 0;
    }
    return 2;
}
