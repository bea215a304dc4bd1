// Three phases, with a stall of 200 ms before the last. `source` sleeps and wakes `relay`, which
// wakes the main thread. It prints the wall clock's time as each part begins, and at the end.
// With two numbers, it just spends that many seconds in its first two phases.
// build phases: gcc -O2 -g $SOURCE -o $OUTPUT -pthread

#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

static sem_t asked, fetched, delivered;

FRAME static void first(double seconds) { spin(seconds); }

FRAME static void second(double seconds) { spin(seconds); }

FRAME static void third(double seconds) { spin(seconds); }

FRAME static void stall(void) {
    sem_post(&asked);
    sem_wait(&delivered);
    STAY();
}

FRAME static void fetch(void) {
    usleep(200000);
    sem_post(&fetched);
    STAY();
}

FRAME static void deliver(void) {
    sem_post(&delivered);
    STAY();
}

static void *source(void *unused) {
    pthread_setname_np(pthread_self(), "source");
    sem_wait(&asked);
    fetch();
    return unused;
}

static void *relay(void *unused) {
    pthread_setname_np(pthread_self(), "relay");
    sem_wait(&fetched);
    deliver();
    return unused;
}

int main(int count, char **words) {
    if (count == 3) {
        first(atof(words[1]));
        second(atof(words[2]));
        return 0;
    }
    pthread_t thread;
    sem_init(&asked, 0, 0);
    sem_init(&fetched, 0, 0);
    sem_init(&delivered, 0, 0);
    pthread_create(&thread, NULL, source, NULL);
    pthread_create(&thread, NULL, relay, NULL);
    double marks[5] = {seconds_of(CLOCK_REALTIME)};
    first(0.3);
    marks[1] = seconds_of(CLOCK_REALTIME);
    second(0.3);
    marks[2] = seconds_of(CLOCK_REALTIME);
    stall();
    marks[3] = seconds_of(CLOCK_REALTIME);
    third(0.3);
    marks[4] = seconds_of(CLOCK_REALTIME);
    for (int index = 0; index < 5; index++)
        printf("%.6f\n", marks[index]);
}
