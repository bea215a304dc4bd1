// Each way that C has to enter and leave a frame, once.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef __aarch64__
#include "arch/aarch64/tour.h"
#else
#include "arch/x86_64/tour.h"
#endif

#define APART __attribute__((noinline))
#define USE(value) __asm__ volatile("" : : "r"(value) : "memory")

static jmp_buf jump;
static sigjmp_buf signal_jump;
static char spare_stacks[2][65536] __attribute__((aligned(16)));
static volatile int eight = 8;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

APART static void call_back(void) {
    int numbers[] = {3, 1, 4, 1, 5};
    char text[64];
    struct timespec now;
    qsort(numbers, 5, sizeof(int), compare);
    IN_VDSO(CLOCK_MONOTONIC, &now);
    // So large a number takes glibc through assembly whose CFI leaves out its pushes.
    snprintf(text, sizeof(text), "%d %g", numbers[0], 1e200);
    USE(text);
}

// GCC realigns the stack here, and reaches the caller's through a saved pointer.
APART static void realign(int size) {
    char varying[size];
    char aligned[64] __attribute__((aligned(64)));
    USE(varying);
    USE(aligned);
    USE(getpid());
    USE(size);
}

APART static void with_frame_pointer(void (*callee)(int)) {
    char *room = alloca(eight);
    USE(room);
    callee(eight);
    USE(room);
}

APART static void large_frame(int unused) {
    char room[128 << 10];
    USE(room + unused);
    with_frame_pointer(realign);
    USE(room);
}

APART static void jump_out(int value) { longjmp(jump, value); }

static void on_signal(int number) {
    if (number == SIGUSR1)
        raise(SIGUSR2);
    if (number == SIGILL)
        siglongjmp(signal_jump, 1);
    USE(number);
}

static void on_interruption(int number) { (void)number; }

static void handle(int number, void (*handler)(int), int flags) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

// The signal comes at a function's first byte, where the byte before is another's.
APART static void trap(int unused) {
    (void)unused;
    ILLEGAL();
}

APART static void signals(void) {
    sigaltstack(&(stack_t){.ss_sp = spare_stacks[0], .ss_size = sizeof(spare_stacks[0])}, NULL);
    handle(SIGUSR1, on_signal, 0);
    handle(SIGUSR2, on_signal, SA_ONSTACK);
    handle(SIGILL, on_signal, SA_ONSTACK);
    raise(SIGUSR1);
    if (!sigsetjmp(signal_jump, 1))
        with_frame_pointer(trap);
}

static void *in_thread(void *result) {
    with_frame_pointer(realign);
    return result;
}

static int in_clone(void *unused) { return unused != NULL; }

static void reap(pid_t child) {
    int status;
    while (waitpid(child, &status, 0) < 0)
        ;
    if (status)
        abort();
}

APART static void processes(char *self) {
    pid_t child = fork();
    if (!child)
        _exit(0);
    reap(child);
    if (!(child = vfork()))
        _exit(0);
    reap(child);
    reap(clone(in_clone, spare_stacks[1] + sizeof(spare_stacks[1]), SIGCHLD, NULL));
    if (posix_spawn(&child, self, NULL, NULL, (char *[]){self, "leave", NULL}, NULL))
        abort();
    reap(child);
}

static void at_exit(void) { USE(getpid()); }

__attribute__((constructor)) static void before_main(void) {
    handle(SIGURG, on_interruption, SA_RESTART);
}

int main(int count, char **arguments) {
    if (count > 1)
        return 0;
    atexit(at_exit);
    call_back();
    with_frame_pointer(large_frame);
    if (!setjmp(jump))
        with_frame_pointer(jump_out);
    signals();
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    processes(arguments[0]);
    exit(0);
}
