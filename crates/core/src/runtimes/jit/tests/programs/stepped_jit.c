// Goes round two generated functions that a perf map names, and a native one under them.
// build stepped-jit: gcc -O2 -fno-omit-frame-pointer $SOURCE -o $OUTPUT

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "generated.h"
#include "spin.h"

#define SIZE 64
#define CALLING(call) OPEN_FRAME NOPS call NOPS CLOSE_FRAME

FRAME void native(void) {
    for (int round = 0; round < 6; round++)
        STAY();
}

int main(void) {
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    strcpy(code, CALLING(CALL_FIRST_ARGUMENT));
    strcpy(code + SIZE, CALLING(CALL_SECOND_ARGUMENT));
    char path[32];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %x made_outer\n%lx %x made_inner\n", (long)code, SIZE, (long)code + SIZE,
            SIZE);
    fclose(map);
    // The map must be seen well before the first sample, and is not to be left behind.
    usleep(700000);
    unlink(path);
    signal(SIGUSR1, SIG_IGN);
    raise(SIGUSR1);
    for (;;)
        ((void (*)(char *, void (*)(void)))code)(code + SIZE, native);
}
