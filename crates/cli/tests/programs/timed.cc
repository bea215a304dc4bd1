// Many fast calls of `handle` and one slow one, among others that recurse, throw, longjmp or leave
// by a tail call. The slow ones sleep for 30 ms.
// build timed-c: gcc -x c -O2 -g $SOURCE -o $OUTPUT
// build timed-cxx: g++ -O2 -g $SOURCE -o $OUTPUT

#include <setjmp.h>
#include <unistd.h>

#include "spin.h"

enum Way { FAST, SLOW, LEAVE };

static volatile int calls;

#ifdef __cplusplus
#define ESCAPE throw 1
#define GUARDED(call)                                                                              \
    try {                                                                                          \
        call;                                                                                      \
    } catch (int) {                                                                                \
    }
extern "C" {
#else
static jmp_buf landing;
#define ESCAPE longjmp(landing, 1)
#define GUARDED(call)                                                                              \
    if (!setjmp(landing))                                                                          \
    call
#endif

FRAME int finish(enum Way way) {
    if (way == LEAVE)
        ESCAPE;
    return calls++;
}

// It ends in a jump: to usleep's PLT stub, or to `finish`.
FRAME int handle(enum Way way) { return way == SLOW ? usleep(30000) : finish(way); }

FRAME void fast_caller(void) {
    for (int round = 0; round < 1000; round++)
        handle(FAST);
}

FRAME void slow_caller(void) { calls += handle(SLOW); }

// A call that was left must not end when `finish` later returns at the same depth.
FRAME void leaving_caller(void) {
    for (volatile int round = 0; round < 5; round++) {
        GUARDED(calls += handle(LEAVE));
        usleep(8000);
        calls += finish(FAST);
    }
}

// Only the outermost of five nested calls is slow.
FRAME void nest(int depth) {
    if (depth == 4)
        usleep(30000);
    if (depth)
        nest(depth - 1);
    calls++;
}

#ifdef __cplusplus
}
#endif

int main(void) {
    fast_caller();
    leaving_caller();
    slow_caller();
    fast_caller();
    nest(4);
    return 0;
}
