// Spends its time in code that is in no file.
// usage: kernel_work bpf | bpf-stays | bpf-replaced | vdso | open PATH
// build kernel-work: gcc -O2 $SOURCE -o $OUTPUT

#include <fcntl.h>
#include <string.h>

#include "own_bpf.h"
#include "spin.h"

static union bpf_attr run;

static int load_filter(void) {
    const struct bpf_insn count_down[] = {
        SET(0, 1000),
        INSTRUCTION(BPF_ALU64 | BPF_SUB | BPF_K, 0, 0, 0, 1),
        INSTRUCTION(BPF_JMP | BPF_JNE | BPF_K, 0, 0, -2, 0),
        RETURN,
    };
    return load_bpf(BPF_PROG_TYPE_SOCKET_FILTER, count_down, sizeof(count_down));
}

static size_t address_of(int program) {
    size_t address = 0;
    struct bpf_prog_info info = {.nr_jited_ksyms = 1, .jited_ksyms = (size_t)&address};
    static union bpf_attr ask;
    ask.info.bpf_fd = program, ask.info.info_len = sizeof(info), ask.info.info = (size_t)&info;
    bpf(BPF_OBJ_GET_INFO_BY_FD, &ask);
    return address;
}

// Puts a program that never runs at the filter's address, and runs another elsewhere.
static void replace_filter(void) {
    size_t address = address_of(run.test.prog_fd);
    close(run.test.prog_fd);
    strcpy(load.prog_name, "never_ran");
    // Its memory is freed after a grace period. Code starts at a small random offset in it.
    for (int tries = 0;; tries++) {
        int program = load_filter();
        if (labs((long)(address_of(program) - address)) < 64)
            break;
        if (tries == 500)
            errx(1, "the address was not used again");
        usleep(10000);
    }
    strcpy(load.prog_name, "later");
    run.test.prog_fd = load_filter();
}

FRAME void run_filter(void) {
    static char packet[64];
    if (!run.test.prog_fd)
        run.test.prog_fd = load_filter();
    run.test.data_in = (size_t)packet;
    run.test.data_size_in = sizeof(packet);
    run.test.repeat = 10;
    bpf(BPF_PROG_TEST_RUN, &run);
}

FRAME void read_clock(void) {
    seconds_of(CLOCK_MONOTONIC);
    STAY();
}

FRAME void reopen(const char *path) {
    if (close(open(path, O_RDONLY)))
        err(1, "%s", path);
}

int main(int count, char **words) {
    double end = seconds_of(CLOCK_THREAD_CPUTIME_ID) + 0.3;
    while (seconds_of(CLOCK_THREAD_CPUTIME_ID) < end) {
        for (int round = 0; round < 200; round++) {
            if (count > 2)
                reopen(words[2]);
            else
                words[1][0] == 'b' ? run_filter() : read_clock();
        }
    }
    if (!strcmp(words[1], "bpf-replaced")) {
        replace_filter();
        for (int round = 0; round < 20000; round++)
            run_filter();
    }
    if (!strncmp(words[1], "bpf-", 4)) {
        warnx("still loaded");
        pause();
    }
    return 0;
}
