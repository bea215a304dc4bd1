// A JIT in its own PID and mount namespaces. It puts the pieces `first` and `second` at one address
// in turn, and each calls the native function that is named after it.
//
//     generator map|dump|freed|late|link|pipe|foreign|stale|huge|swelling|garbled SECONDS
//
// build generator: gcc -O2 $SOURCE -o $OUTPUT
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "generated.h"
#include "spin.h"

#define MAP "/tmp/perf-1.map"
#define SIZE 48
#define MUST(holds) ((holds) ? (void)0 : err(1, #holds))

static const char *mode;
static double seconds;
static uint8_t *code;
static int listing;

static int is(const char *name) { return !strcmp(mode, name); }

static int has_dump(void) { return is("dump") || is("freed"); }

FRAME void under_first(void) { spin(seconds); }
FRAME void under_second(void) { spin(seconds); }

static void open_listing(void) {
    if (is("link"))
        MUST(!symlink("elsewhere", MAP));
    if (is("pipe"))
        MUST(!mkfifo(MAP, 0600));
    listing = open(has_dump() ? "/tmp/jit-1.dump" : MAP, O_RDWR | O_CREAT, 0644);
    MUST(listing >= 0);
    if (is("foreign"))
        MUST(!fchown(listing, 12345, 12345));
    if (is("huge"))
        MUST(!ftruncate(listing, 1l << 40));
    if (has_dump()) {
        uint32_t header[10] = {0x4a695444, 1, sizeof(header), 62, 0, 1};
        MUST(write(listing, header, sizeof(header)) > 0);
        MUST(mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, listing, 0) != MAP_FAILED);
    }
}

static void list(const char *name) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t kind, size;
        uint64_t time, thread, place, start, length, index;
        char name_and_code[8 + SIZE];
    } load = {0, sizeof(load), now.tv_sec * 1000000000 + now.tv_nsec};
    load.place = load.start = (uintptr_t)code;
    load.length = SIZE;
    load.index = *name;
    memcpy(stpcpy(load.name_and_code, name) + 1, code, SIZE);
    if (has_dump())
        MUST(write(listing, &load, sizeof(load)) > 0);
    else if (is("garbled"))
        dprintf(listing, "%s %lx %x\n", name, (uintptr_t)code, SIZE);
    else
        dprintf(listing, "%lx %x %s\n", (uintptr_t)code, SIZE, name);
    if (is("stale"))
        MUST(!futimens(listing, (struct timespec[2]){{1}, {1}}));
}

FRAME void run(const char *name, void (*callee)(void)) {
    // A frame around the call, with two constants of this piece's own on each side.
    const char *parts[] = {OPEN_FRAME LOAD_CONSTANT, LOAD_CONSTANT,
                           CALL_FIRST_ARGUMENT LOAD_CONSTANT, LOAD_CONSTANT, CLOSE_FRAME};
    memset(code, *name, SIZE);
    for (size_t index = 0, at = 0; index < 5; at += strlen(parts[index++]) + sizeof(uint64_t))
        memcpy(code + at, parts[index], strlen(parts[index]));
    if (!is("late"))
        list(name);
    ((void (*)(void (*)(void)))code)(callee);
    STAY();
}

int main(int count, char **arguments) {
    MUST(count == 3 && !unshare(CLONE_NEWNS | CLONE_NEWPID));
    int status = 1;
    if (fork())
        return wait(&status) < 0 || status;
    MUST(!mount("", "/", "", MS_REC | MS_PRIVATE, "") && !mount("none", "/tmp", "tmpfs", 0, ""));
    mode = arguments[1];
    seconds = atof(arguments[2]);
    code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    open_listing();
    run("first", under_first);
    if (is("freed"))
        return madvise(code, 4096, MADV_DONTNEED) || usleep(300000);
    if (is("swelling"))
        MUST(!ftruncate(listing, 1l << 40));
    run("second", under_second);
    if (is("late"))
        list("second");
    return 0;
}
