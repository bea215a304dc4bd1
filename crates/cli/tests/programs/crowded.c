// Has COUNT of something, made before or after its cue. usage: crowded KIND COUNT [early]
// build crowded: gcc -O2 -fomit-frame-pointer $UNPROTECTED -pthread $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "generated.h"
#include "loaded.h"

#define HAMMERS 32

typedef void Relay(void (*)(void));

extern char __executable_start[];
static long count;
static pthread_t *threads;
static pthread_barrier_t gate;
static Relay **relays;

FRAME void work(void) { spin(0.00003); }

static void start_threads(long number, void *(*run)(void *)) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 16 * PAGE);
    pthread_barrier_init(&gate, NULL, number + 1);
    threads = calloc(number + 1, sizeof(*threads));
    for (long index = 0; index < number; index++)
        DEMAND(!pthread_create(&threads[index], &small, run, NULL));
}

FRAME void *member(void *unused) {
    pthread_barrier_wait(&gate);
    probed();
    work();
    pthread_barrier_wait(&gate);
    for (;;)
        pause();
}

static void make_members(void) { start_threads(count, member); }

static void run_members(void) {
    pthread_barrier_wait(&gate);
    pthread_barrier_wait(&gate);
}

FRAME void *hammer(void *unused) {
    pthread_barrier_wait(&gate);
    for (long hit = 0; hit < count / HAMMERS; hit++)
        probed();
    return NULL;
}

static void make_hammers(void) { start_threads(HAMMERS, hammer); }

static void run_hammers(void) {
    pthread_barrier_wait(&gate);
    for (pthread_t *thread = threads; *thread; thread++)
        pthread_join(*thread, NULL);
}

// It runs wherever its page is mapped.
FRAME __attribute__((aligned(64))) void relay(void (*callee)(void)) {
    callee();
    STAY();
}

static void map_own_text(void) {
    long offset = (char *)relay - __executable_start;
    int file = open("/proc/self/exe", O_RDONLY);
    relays = calloc(count, sizeof(*relays));
    for (long index = 0; index < count; index++) {
        char *page = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, offset & -PAGE);
        DEMAND(page != MAP_FAILED);
        relays[index] = (Relay *)(page + offset % PAGE);
    }
}

static void generate_code(void) {
    static const char code[] = OPEN_FRAME CALL_FIRST_ARGUMENT CLOSE_FRAME;
    relays = calloc(count, sizeof(*relays));
    for (long index = 0; index < count; index++) {
        char *page = mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        DEMAND(page != MAP_FAILED);
        relays[index] = (Relay *)memcpy(page, code, sizeof(code));
        // Neighbours with the same rights would be merged.
        DEMAND(!mprotect(page, PAGE, PROT_READ | PROT_EXEC | (index % 2 ? PROT_WRITE : 0)));
    }
}

FRAME void through_relays(void) {
    // A frame pointer leads from generated code to its caller only if that keeps one too.
    __asm__ volatile("" : : "r"(__builtin_frame_address(0)));
    for (long index = 0; index < count; index++)
        relays[index](work);
    STAY();
}

// Each path has a frame for each bit under its highest.
static void left(long), right(long);
#define TURN(path) ((path) == 1 ? probed() : (path) % 2 ? right((path) / 2) : left((path) / 2))

FRAME static void left(long path) {
    TURN(path);
    STAY();
}

FRAME static void right(long path) {
    TURN(path);
    STAY();
}

FRAME void take_paths(void) {
    for (long path = count; path < 2 * count; path++)
        TURN(path);
    STAY();
}

FRAME void take_names(void) {
    for (long index = 0; index < count; index++) {
        char name[24];
        snprintf(name, sizeof(name), "%ld", index);
        prctl(PR_SET_NAME, name);
        probed();
    }
    STAY();
}

FRAME void take_milliseconds(void) {
    for (double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + count / 1000.0;
         seconds_of(CLOCK_THREAD_CPUTIME_ID) < end;) {
        probed();
        work();
    }
}

static void nothing(void) {}

static const struct kind {
    const char *name;
    void (*make)(void), (*run)(void);
} kinds[] = {
    {"threads", make_members, run_members},
    {"hits", make_hammers, run_hammers},
    {"mappings", map_own_text, through_relays},
    {"generated", generate_code, through_relays},
    {"paths", nothing, take_paths},
    {"names", nothing, take_names},
    {"milliseconds", nothing, take_milliseconds},
};

int main(int words_count, char **words) {
    const struct kind *kind = kinds;
    while (strcmp(kind->name, words[1]))
        DEMAND(++kind < kinds + sizeof(kinds) / sizeof(*kinds));
    count = atol(words[2]);
    bool is_early = words_count > 3;
    (is_early ? kind->make : nothing)();
    await_cue("cued");
    (is_early ? nothing : kind->make)();
    kind->run();
    return conclude();
}
