// Runs `task` on a stack of its own, or under a damaged frame. usage: switched WAY
// build switched: g++ -O2 -pthread $SOURCE -o $OUTPUT -lboost_context

#include <boost/context/fiber.hpp>
#include <string>
#include <sys/mman.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

#include "machine.h"
#include "spin.h"

extern "C" {
FRAME void leaf() { spin_for_samples(100); }

FRAME void task() {
    leaf();
    _exit(0);
}

// `after_padding` and `after_ret` never run. One follows padding, and one a function's `ret`.
void after_padding(), after_ret();
__asm__(".text\n"
        "before: .cfi_startproc; ret; .cfi_endproc; .size before, . - before\n"
        "after_ret: .cfi_startproc; " ILLEGAL "; .cfi_endproc; .size after_ret, . - after_ret\n"
        ".p2align 5\n"
        "after_padding: .cfi_startproc; " ILLEGAL "; .cfi_endproc\n");

FRAME void enter(void (*returns_to)()) {
    ENTER(task, static_cast<char *>(calloc(1, 1 << 18)) + (1 << 18), returns_to);
}

FRAME void damaged() {
    static_cast<void *volatile *>(__builtin_frame_address(0))[1] = nullptr;
    task();
    STAY();
}

FRAME void damaged_below_a_page() {
    volatile char room[20000];
    damaged();
    room[0] = room[1];
}
}

int main(int, char **words) {
    std::string way = words[1];
    if (way == "zero" || way == "padding" || way == "ret")
        enter(way == "zero" ? nullptr : way == "ret" ? after_ret : after_padding);
    if (way == "thread")
        std::thread([] { enter(nullptr); }).join();
    if (way == "boost")
        boost::context::fiber([](boost::context::fiber &&home) {
            task();
            return std::move(home);
        }).resume();
    if (way == "damaged-locked")
        mlock(&way, 1), damaged_below_a_page();
    if (way == "damaged-forked")
        std::thread([] { fork() ? _exit(wait(nullptr) < 0) : damaged(); }).join();
    if (way == "damaged-thread")
        std::thread(damaged).join();
    damaged();
    STAY();
}
