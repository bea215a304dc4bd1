// Functions whose branches are hard to probe or to follow, and system calls that fail in two ways.
// usage: branchy edges | maps | hot [cued]
// build branchy: gcc -O2 -g $SOURCE -o $OUTPUT

#include <errno.h>
#include <linux/bpf.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "cue.h"
#include "spin.h"

#define FUNCTION(name, code)                                                                       \
    __asm__(".text\n.type " #name ", @function\n" #name ":\n" code "\n.size " #name ", .-" #name)

#include "awkward.h"

FRAME int leaves(const char *text) { return *text ? puts(text) : -ENOENT; }

FRAME int check(int value) {
    if (value % 3 == 0)
        return -EINVAL;
    for (volatile int round = 0; round < value; round++) {
    }
    return value;
}

static void on_signal(int number) { check(number); }

FRAME int interrupted(void) {
    raise(SIGUSR1);
    return check(1) + 1;
}

FRAME void make_map(int key_size, int entries) {
    union bpf_attr map;
    memset(&map, 0, sizeof(map));
    map.map_type = BPF_MAP_TYPE_ARRAY, map.value_size = 8;
    map.key_size = key_size, map.max_entries = entries;
    close(syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof(map)));
}

int main(int count, char **words) {
    long sum = 0;
    if (!strcmp(words[1], "maps")) {
        for (int round = 0; round < 6; round++)
            make_map(round < 3 ? 8 : 4, round < 3 || round == 5);
    } else if (!strcmp(words[1], "hot")) {
        bool is_cued = await_cue(words[2]);
        for (int round = 0; round < 2000000; round++)
            sum += check(round & 7);
        printf("%ld\n", sum);
        fflush(stdout);
        return is_cued && getchar() == EOF;
    } else {
        try_every_condition();
        signal(SIGUSR1, on_signal);
        sum = interrupted() + check(3) + check(2000) + leaves("") + (leaves("left") < 0);
        printf("%lx %lx %ld %ld\n", data_inside(), vector_first(), hinted(4), sum);
    }
    return 0;
}
