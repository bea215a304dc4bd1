// Spins under forgeries of the Haskell thread that has called it, and puts the thread right again.

#include "Rts.h"

#include "loaded.h"

#define FORGERY(name)                                                                              \
    FRAME void under_##name(double seconds) { spin(seconds); }
FORGERY(nothing)
FORGERY(noise)
FORGERY(wild_stack)
FORGERY(endless_stack)
FORGERY(circle)

HsBool forge(StgTSO *thread, double seconds) {
    await_cue("cued");
    StgStack *stack = thread->stackobj;
    StgWord *end = stack->stack + stack->stack_size;
    size_t size = (char *)end - (char *)stack;
    void *saved = memcpy(malloc(size), stack, size);
    under_nothing(seconds);

    for (StgWord *word = stack->stack; word < end; word++)
        *word = (StgWord)random() << 16 ^ random();
    under_noise(seconds);

    thread->stackobj = (StgStack *)0x5a5a5a5a5a58;
    under_wild_stack(seconds);
    thread->stackobj = stack;

    stack->stack_size = -1;
    under_endless_stack(seconds);

    // A chunk that underflows into itself.
    memcpy(stack, saved, size);
    stack->sp = end - 2;
    end[-2] = (StgWord)&stg_stack_underflow_frame_info;
    end[-1] = (StgWord)stack;
    under_circle(seconds);

    memcpy(stack, saved, size);
    return conclude();
}
