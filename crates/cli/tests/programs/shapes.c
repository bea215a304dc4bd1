// Spends a moment under each shape of stack that its arguments name, and is built in many ways.
// clang-format off
// build shapes: gcc -O2 -fomit-frame-pointer $SOURCE -o $OUTPUT
// build shapes-O0: gcc -O0 $SOURCE -o $OUTPUT
// build shapes-hardened: gcc -O2 $PROTECTED -fstack-clash-protection -fno-plt -z now $SOURCE -o $OUTPUT
// build shapes-static: gcc -O2 -static $SOURCE -o $OUTPUT
// build shapes-static-pie: gcc -O2 -static-pie $SOURCE -o $OUTPUT
// build shapes-no-pie: gcc -O2 -fno-pie -no-pie $SOURCE -o $OUTPUT
// build shapes-musl: musl-gcc -O2 $SOURCE -o $OUTPUT
// build shapes-musl-static: musl-gcc -O2 -static $SOURCE -o $OUTPUT
// build shapes-gold: gcc -O2 -fuse-ld=gold $SOURCE -o $OUTPUT
// build shapes-lld: clang -O2 -fuse-ld=lld $SOURCE -o $OUTPUT
// build shapes-lld-no-rosegment: gcc -O2 -fuse-ld=lld -Wl,--no-rosegment $SOURCE -o $OUTPUT
// build shapes-joined: gcc -O2 -z noseparate-code $SOURCE -o $OUTPUT
// build shapes-huge-pages: gcc -O2 -z max-page-size=0x200000 -z noseparate-code $SOURCE -o $OUTPUT
// build shapes-two-texts: gcc -O2 -no-pie -Wl,--section-start=apart=0x10000000 $SOURCE -o $OUTPUT
// build shapes-no-index: gcc -O2 -Wl,--no-eh-frame-hdr $SOURCE -o $OUTPUT
// build shapes-debug-frame: gcc -O2 -g -fno-asynchronous-unwind-tables -fno-unwind-tables $SOURCE -o $OUTPUT
// build shapes-debug-frame-zlib: gcc -O2 -g -gz -fno-asynchronous-unwind-tables -fno-unwind-tables $SOURCE -o $OUTPUT
// build shapes-no-cfi: gcc -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables $SOURCE -o $OUTPUT
// build shapes-no-sections: gcc -O2 $SOURCE -o $OUTPUT
// build shapes-no-sections: llvm-objcopy --strip-sections $OUTPUT
// clang-format on

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "machine.h"
#include "spin.h"

#define SAMPLES 40
#define LEAF(name)                                                                                 \
    FRAME void name(void) { spin_for_samples(SAMPLES); }
#define CALL(call)                                                                                 \
    do {                                                                                           \
        call;                                                                                      \
        STAY();                                                                                    \
    } while (0)
// Makes the compiler keep an object in memory.
#define KEEP(object) __asm__ volatile("" : : "r"(object) : "memory")

static sigjmp_buf way_out;

LEAF(in_first_thread)
LEAF(in_second_thread)

FRAME void *first_thread(void *unused) {
    CALL(in_first_thread());
    return unused;
}

FRAME void *second_thread(void *unused) {
    CALL(in_second_thread());
    return unused;
}

FRAME void threads(void) {
    pthread_t first, second;
    pthread_create(&first, NULL, first_thread, NULL);
    pthread_create(&second, NULL, second_thread, NULL);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}

LEAF(in_callback)

// One layout gives this section a segment of its own.
__attribute__((section("apart"))) FRAME int compare(const void *left, const void *right) {
    CALL(in_callback());
    return *(const int *)left - *(const int *)right;
}

FRAME void callback(void) {
    int numbers[] = {2, 1};
    CALL(qsort(numbers, 2, sizeof(int), compare));
}

LEAF(in_fault_handler)
LEAF(in_timer_handler)

FRAME void on_fault(int number) {
    in_fault_handler();
    siglongjmp(way_out, number);
}

// The byte before the faulting instruction is another function's.
FRAME void fault_at_entry(void) { __asm__ volatile(ILLEGAL); }

FRAME void fault(void) {
    signal(SIGILL, on_fault);
    if (!sigsetjmp(way_out, 1))
        CALL(fault_at_entry());
}

static volatile sig_atomic_t waiting, handled;

FRAME void on_timer(int number) {
    if (waiting && !handled) {
        in_timer_handler();
        handled = number;
    }
}

FRAME void await_timer(void) {
    for (waiting = 1; !handled;)
        continue;
}

FRAME void alternate_stack(void) {
    stack_t stack = {.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    sigaltstack(&stack, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_ONSTACK}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    await_timer();
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
}

LEAF(in_realigned)

FRAME void realign(int size) {
    char varying[size];
    _Alignas(256) char aligned[256];
    KEEP(varying);
    KEEP(aligned);
    CALL(in_realigned());
}

FRAME void realigned(void) { CALL(realign(100 + rand() % 100)); }

FRAME _Noreturn void never_returns(void) {
    spin_for_samples(SAMPLES);
    siglongjmp(way_out, 1);
}

FRAME void ends_in_call(void) { never_returns(); }

FRAME void last_call(void) {
    if (!sigsetjmp(way_out, 0))
        CALL(ends_in_call());
}

LEAF(under_large_frames)

FRAME void large_frame(int depth) {
    char room[128 << 10];
    KEEP(room);
    if (depth > 1)
        large_frame(depth - 1);
    else
        under_large_frames();
    KEEP(room);
}

FRAME void large_frames(void) { CALL(large_frame(5)); }

LEAF(before_crash)

FRAME void crash(void) {
    prctl(PR_SET_DUMPABLE, 0);
    before_crash();
    *(volatile char *)NULL = 0;
    STAY();
}

int main(int count, char **words) {
#define SHAPE(name)                                                                                \
    if (!strcmp(words[index], #name))                                                              \
    name()
    for (int index = 1; index < count; index++) {
        SHAPE(threads);
        SHAPE(callback);
        SHAPE(fault);
        SHAPE(alternate_stack);
        SHAPE(realigned);
        SHAPE(last_call);
        SHAPE(large_frames);
        SHAPE(crash);
    }
    return 0;
}
