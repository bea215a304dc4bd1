// Waits in known places, and prints what it measured itself. usage: waits SCENE [COUNT]
// build waits: gcc -O2 -fomit-frame-pointer -pthread $SOURCE -o $OUTPUT

#define _GNU_SOURCE
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "blocking.h"
#include "spin.h"

#define SLEEPERS 20

static int count, there[2], back[2], gate;

static double now(void) { return seconds_of(CLOCK_MONOTONIC); }

static double seconds_runnable(void) {
    unsigned long running = 0, runnable = 0;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (!file || fscanf(file, "%lu %lu", &running, &runnable) != 2)
        exit(3);
    fclose(file);
    return runnable / 1e9;
}

static pthread_t start(void *(*body)(void *), const char *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, (void *)name);
    return thread;
}

static void stay_on_one_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
}

FRAME void nap(int microseconds) {
    if (usleep(microseconds))
        exit(4);
}

FRAME void poll_nothing(void) {
    if (poll(NULL, 0, 2))
        exit(4);
}

FRAME void await_epoll(int set) {
    struct epoll_event event;
    if (epoll_wait(set, &event, 1, 2))
        exit(4);
}

FRAME int receive(int from) {
    char byte;
    return read(from, &byte, 1) == 1;
}

FRAME void transmit(int to) {
    if (write(to, "x", 1) != 1)
        exit(5);
}

FRAME void work(double seconds) { spin(seconds); }

// Prints the time that it was blocked in its naps.
FRAME void naps(void) {
    double begun = now() - seconds_of(CLOCK_THREAD_CPUTIME_ID) - seconds_runnable();
    for (int round = 0; round < count; round++)
        UNTIL_BLOCKED(nap(20000));
    printf("%f\n", now() - seconds_of(CLOCK_THREAD_CPUTIME_ID) - seconds_runnable() - begun);
}

// Three system calls in turn, none of which may be interrupted.
FRAME void calls(void) {
    int set = epoll_create1(0);
    for (int round = 0; round < count; round++) {
        UNTIL_BLOCKED(nap(2000));
        UNTIL_BLOCKED(poll_nothing());
        UNTIL_BLOCKED(await_epoll(set));
    }
    puts("undisturbed");
}

FRAME void *live(void *name) {
    double begun = now() - seconds_of(CLOCK_THREAD_CPUTIME_ID) - seconds_runnable();
    prctl(PR_SET_NAME, name);
    for (int round = 0; round < count; round++) {
        work(0.01);
        nap(5000);
    }
    printf("%d %f %f\n", gettid(), now() - begun, seconds_runnable());
    return NULL;
}

// Three threads share a CPU. Each prints its ID, its life and its time waiting for the CPU.
FRAME void crowd(void) {
    stay_on_one_cpu();
    pthread_t threads[] = {start(live, "worker"), start(live, "worker"), start(live, "worker")};
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
}

FRAME void *await_gate(void *name) {
    prctl(PR_SET_NAME, name);
    for (int round = 0; round < count; round++)
        syscall(SYS_futex, &gate, FUTEX_WAIT_PRIVATE, 0, NULL);
    return NULL;
}

// One call wakes many. It goes on until each sleeper has been woken `count` times.
FRAME void open_gate(void) {
    for (long woken = 0; woken < SLEEPERS * count;) {
        nap(3000);
        woken += syscall(SYS_futex, &gate, FUTEX_WAKE_PRIVATE, SLEEPERS);
    }
}

FRAME void broadcast(void) {
    pthread_t threads[SLEEPERS];
    for (int index = 0; index < SLEEPERS; index++)
        threads[index] = start(await_gate, "sleeper");
    open_gate();
    for (int index = 0; index < SLEEPERS; index++)
        pthread_join(threads[index], NULL);
}

FRAME void *echo(void *name) {
    prctl(PR_SET_NAME, name);
    while (receive(there[0]))
        transmit(back[1]);
    return NULL;
}

FRAME void rally(void) {
    pthread_t other = start(echo, "echo");
    for (int round = 0; round < count; round++) {
        transmit(there[1]);
        receive(back[0]);
    }
    close(there[1]);
    pthread_join(other, NULL);
}

FRAME void right(int path, int bits);

// Each of `path`'s bits picks a function, so every path has a stack of its own.
FRAME void left(int path, int bits) {
    bits ? (path & 1 ? right : left)(path >> 1, bits - 1) : nap(1);
    STAY();
}

FRAME void right(int path, int bits) {
    bits ? (path & 1 ? right : left)(path >> 1, bits - 1) : nap(1);
    STAY();
}

FRAME void paths(void) {
    // Waits that came faster would be pooled, whenever the machine made their walks slow.
    prctl(PR_SET_TIMERSLACK, 150000);
    for (int path = 0; path < 1 << count; path++)
        UNTIL_BLOCKED(left(path, count));
}

FRAME void listen_to_input(void) {
    puts("ready");
    fflush(stdout);
    while (receive(0))
        nap(1);
}

FRAME void speak(void) {
    for (int round = 0; round < count; round++) {
        nap(5000);
        transmit(1);
    }
}

FRAME void *hog(void *name) {
    prctl(PR_SET_NAME, name);
    work(1000);
    return NULL;
}

// Its timer's interrupts land in a thread that has nothing to do with them.
FRAME void beside_hog(void) {
    stay_on_one_cpu();
    start(hog, "hog");
    for (int round = 0; round < count; round++)
        UNTIL_BLOCKED(nap(3000));
}

static void *end_at_once(void *unused) { return unused; }

// Each new thread first waits for the CPU, before it has run one instruction.
static void churn(void) {
    stay_on_one_cpu();
    for (int made = 0; made < count; made++)
        pthread_join(start(end_at_once, "brief"), NULL);
}

int main(int words_count, char **words) {
#define SCENE(name)                                                                                \
    { #name, name }
    struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {SCENE(naps),       SCENE(calls), SCENE(crowd), SCENE(broadcast),
                  SCENE(rally),      SCENE(paths), SCENE(speak), SCENE(listen_to_input),
                  SCENE(beside_hog), SCENE(churn)};
    count = words_count > 2 ? atoi(words[2]) : 20;
    for (size_t index = 0; index < sizeof(scenes) / sizeof(*scenes); index++) {
        if (!strcmp(scenes[index].name, words[1]) && !pipe(there) && !pipe(back)) {
            scenes[index].play();
            return 0;
        }
    }
    return 2;
}
