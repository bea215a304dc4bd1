// For each line that it reads, prints the seconds that one of two things takes: with a COUNT, a
// broadcast to that many sleepers, and with 0, a loop of malloc and free. usage: neighbours COUNT

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static volatile int turn, asleep;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void *sleep_in_turns(void *unused) {
    for (int last = 0;; last++) {
        __sync_fetch_and_add(&asleep, 1);
        while (turn == last)
            syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, last, NULL);
    }
}

static void settle(int count) {
    do
        usleep(50000);
    while (asleep < (turn + 1) * count);
}

static double broadcast(int count) {
    settle(count);
    double start = now();
    turn++;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, INT_MAX);
    double taken = now() - start;
    settle(count);
    return taken;
}

static double allocate(void) {
    double start = now();
    for (int round = 0; round < 20000000; round++) {
        void *volatile block = malloc(32);
        free(block);
    }
    return now() - start;
}

int main(int words_count, char **words) {
    int count = atoi(words[1]);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    for (int index = 0; index < count; index++) {
        pthread_t thread;
        if (pthread_create(&thread, &small, sleep_in_turns, NULL))
            return 1;
    }
    // The threads that it wakes must not take its CPU, or their time would count as the call's.
    if (count)
        sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 1});
    setlinebuf(stdout);
    printf("%d\n", getpid());
    for (char line[64]; fgets(line, sizeof(line), stdin);)
        printf("%f\n", count ? broadcast(count) : allocate());
    return 0;
}
