// frame_recorder all|bursts FILE OUTPUT COMMAND...
//
// Single-steps a command with a shadow stack. The first time that each instruction of FILE runs,
// it writes a `struct record` and the frame's bytes to OUTPUT. With `bursts`, the command mostly
// runs freely, and only frames that were entered during a burst of steps are known.
#define _GNU_SOURCE
#include <err.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RED_ZONE = 128, FRAME_LIMIT = 1 << 18, BURST = 1000, BURST_COUNT = 150, SEEN = 1 << 24 };

// All zero in the outermost frame.
struct caller {
    uint64_t cfa, pc, preserved[6];
};
struct record {
    uint64_t offset, registers[16];
    struct caller caller;
    uint64_t size;
};

static pid_t child;
static const char *file;
static FILE *output;

static uint64_t offset_in_file(uint64_t pc) {
    static unsigned long start, end, offset;
    static int is_wanted;
    if (pc < start || pc >= end) {
        char line[4200];
        sprintf(line, "/proc/%d/maps", child);
        FILE *maps = fopen(line, "r");
        while (fgets(line, sizeof line, maps) &&
               sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset) && pc >= end) {
        }
        is_wanted = strstr(line, file) != NULL;
        fclose(maps);
    }
    return is_wanted ? pc - start + offset : 0;
}

static void record(struct user_regs_struct *r, struct caller *caller) {
    static char seen[SEEN], frame[FRAME_LIMIT];
    struct record record = {offset_in_file(r->rip),
                            {r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi, r->rbp, r->rsp, r->r8,
                             r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15},
                            *caller,
                            caller->cfa ? caller->cfa - r->rsp + RED_ZONE : 0};
    if (!record.offset || seen[record.offset % SEEN] || record.size > FRAME_LIMIT)
        return;
    seen[record.offset % SEEN] = 1;
    struct iovec to = {frame, record.size}, from = {(void *)(r->rsp - RED_ZONE), record.size};
    if (process_vm_readv(child, &to, 1, &from, 1, 0) != (ssize_t)record.size)
        return; // The stack has not grown this far yet.
    fwrite(&record, sizeof record, 1, output);
    fwrite(frame, 1, record.size, output);
}

static int is_call(uint64_t code) {
    while ((code & 0xf0) == 0x40 || (code & 0xff) == 0x66 || (code & 0xff) == 0x67)
        code >>= 8;
    return (code & 0xff) == 0xe8 || (code & 0x38ff) == 0x10ff;
}

static int is_stopped(void) {
    int status;
    waitpid(child, &status, 0);
    if (!WIFSTOPPED(status) && status)
        errx(1, "the command ended with status %#x", status);
    return WIFSTOPPED(status);
}

static int step(long count, int is_from_start) {
    static struct caller shadow[4096];
    int depth = 0, was_call = 0;
    for (struct user_regs_struct r; count--;) {
        ptrace(PTRACE_GETREGS, child, 0, &r);
        if (was_call)
            shadow[++depth] = (struct caller){r.rsp + 8,
                                              ptrace(PTRACE_PEEKDATA, child, r.rsp, 0),
                                              {r.rbx, r.rbp, r.r12, r.r13, r.r14, r.r15}};
        else if (depth && r.rip == shadow[depth].pc && r.rsp == shadow[depth].cfa)
            depth--;
        if (depth || is_from_start)
            record(&r, &shadow[depth]);
        was_call = is_call(ptrace(PTRACE_PEEKTEXT, child, r.rip, 0));
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
        if (!is_stopped())
            return 0;
    }
    return 1;
}

int main(int argc, char **argv) {
    if (argc < 5 || !(output = fopen(argv[3], "we")))
        errx(2, "usage: all|bursts FILE OUTPUT COMMAND...");
    file = argv[2];
    if (!(child = fork())) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        execvp(argv[4], argv + 4);
        err(1, "%s", argv[4]);
    }
    is_stopped();
    ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_EXITKILL);
    if (!strcmp(argv[1], "all"))
        return step(-1, 1);
    // A burst counts only if it starts in the file, so a slow start-up uses none.
    for (int left = BURST_COUNT; left;) {
        struct user_regs_struct r;
        ptrace(PTRACE_CONT, child, 0, 0);
        usleep(2000);
        kill(child, SIGSTOP);
        if (!is_stopped())
            break;
        ptrace(PTRACE_GETREGS, child, 0, &r);
        if (offset_in_file(r.rip) && (left--, !step(BURST, 0)))
            break;
    }
}
