// A pool of idle workers, and one stall that is shorter than their waits.
// build stalled: gcc -O2 -pthread $SOURCE -o $OUTPUT

#include <pthread.h>
#include <unistd.h>

#include "spin.h"

FRAME void *idle(void *unused) {
    pause();
    return unused;
}

FRAME void stall(void) {
    usleep(150000);
    STAY();
}

int main(void) {
    for (int worker = 0; worker < 12; worker++)
        pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    spin(0.2);
    stall();
    spin(0.1);
}
