// Keeps a stack of code addresses on pages that it drops before each call of `probed`, and runs on
// a fiber whose resumer only its own variables lead to. Compiled for BPF, it is its own locator.
// build threaded-code: gcc -O2 $SOURCE -o $OUTPUT
// build threaded-code.o: export CPATH=$CPATH:${SOURCE%/cli/*}/kernel/include
// build threaded-code.o: clang -target bpf -O2 -g -c $SOURCE -o $OUTPUT
#define WORDS 3
#define STRIDE (1 << 20)

#ifdef __bpf__
#include <rootward_locator.h>

#include "machine.h"

ROOTWARD_FILE("threaded-code");
ROOTWARD_FUNCTION("dispatch");
ROOTWARD_SYMBOL(STACK, "words");
ROOTWARD_SYMBOL(RESUMER, "resumer");
ROOTWARD_NAMED_BY_ADDRESS(CODE);
ROOTWARD_LABEL(ANSWER, "answer");

ROOTWARD_LOCATOR(walk) {
    rootward_word stack = rootward_read(walk, rootward_address(walk, STACK));
    rootward_word entry = rootward_array(walk, stack, WORDS, STRIDE);
    if (entry) {
        // The label is kept before the read fails, and must not be lost when the call is undone.
        rootward_label(walk, ANSWER, 42);
        rootward_frame(walk, CODE, rootward_read(walk, entry));
        return ROOTWARD_AGAIN;
    }
    rootward_word resumer = rootward_address(walk, RESUMER);
    return rootward_go_on(walk, rootward_read(walk, resumer + RESUMED_PC),
                          rootward_read(walk, resumer + RESUMED_SP));
}
#else
#define _GNU_SOURCE
#include <sys/mman.h>
#include <ucontext.h>

#include "spin.h"

char *words;
ucontext_t resumer;

FRAME void first(void) { STAY(); }
FRAME void second(void) { STAY(); }
FRAME void third(void) { STAY(); }
FRAME void probed(void) { STAY(); }

FRAME void dispatch(void) {
    for (int round = 0; round < 50; round++) {
        madvise(words, WORDS * STRIDE, MADV_DONTNEED);
        probed();
    }
}

FRAME void resume(ucontext_t *fiber) {
    swapcontext(&resumer, fiber);
    STAY();
}

int main(void) {
    void (*const code[WORDS])(void) = {first, second, third};
    words = mmap(NULL, WORDS * STRIDE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int index = 0; index < WORDS; index++)
        *(void (**)(void))(words + index * STRIDE) = code[index];

    static char stack[1 << 16];
    ucontext_t fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    fiber.uc_link = &resumer;
    makecontext(&fiber, dispatch, 0);
    resume(&fiber);
}
#endif
