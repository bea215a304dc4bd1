// Parses 200 seeded random inputs, with a jump table, recursion, a cold part and exceptions.
// usage: parser run | threads | steps | time ROUNDS | time-steps
// build parser-gcc: g++ -O2 -g $PROTECTED -pthread $SOURCE -o $OUTPUT
// build parser-gcc: objdump -d --insn-width=15 $OUTPUT >$OUTPUT.listing
// build parser-clang: clang++ -O2 -gdwarf-4 -fno-pie -no-pie -pthread $SOURCE -o $OUTPUT
// build parser-clang: objdump -d --insn-width=15 $OUTPUT >$OUTPUT.listing

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <elf.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "machine.h"

#define APART extern "C" __attribute__((noinline))

enum { INPUTS = 200, LONGEST = 12, THREADS = 4 };
static char inputs[INPUTS][LONGEST + 1];
static thread_local int complaints;
extern "C" char __executable_start, etext;

APART __attribute__((cold)) void complain() { complaints++; }

APART int digit(int character) {
    if (character == '!')
        throw 1;
    return character > '7' ? -1 : character - '0';
}

APART int number(const char **text) {
    int value = 0;
    for (; **text >= '0' && **text <= '9'; ++*text) {
        int next = digit(**text);
        if (next < 0)
            return -ERANGE;
        value = value * 8 + next;
    }
    return value & 0xfff;
}

static int (*volatile convert)(int) = digit;

APART int parse(const char **text) {
    for (int total = 0, part;; total &= 0xffff) {
        switch (*(*text)++) {
        case 0:
            --*text;
            return total;
        case ')':
            return total + 1;
        case '(':
            if ((part = parse(text)) < 0)
                return part;
            total += part;
            break;
        case '*':
            total *= 3;
            break;
        case '+':
            if ((part = number(text)) < 0)
                return part;
            total += part;
            break;
        case ',':
            total ^= convert('5');
            break;
        case '-':
            if (total < 2)
                return -EDOM;
            total -= 2;
            break;
        case '"':
            try {
                total += digit('!');
            } catch (int) {
                return -EPROTO;
            }
            break;
        case '!':
            total += digit('!');
            break;
        case '#':
            complain();
            return -EINVAL;
        default:
            total++;
        }
    }
}

APART int parse_input(int index) {
    const char *text = inputs[index];
    try {
        return parse(&text);
    } catch (int) {
        return -1;
    }
}

static void *parse_share(void *first) {
    long sum = 0;
    for (long index = (long)first; index < INPUTS; index += THREADS)
        sum += parse_input(index);
    return (void *)sum;
}

static long parse_all(bool in_threads) {
    pthread_t threads[THREADS];
    long sum = 0;
    for (long first = 0; in_threads && first < THREADS; first++)
        pthread_create(&threads[first], NULL, parse_share, (void *)first);
    for (long first = 0; first < THREADS; first++) {
        void *share = in_threads ? NULL : parse_share((void *)first);
        if (in_threads)
            pthread_join(threads[first], &share);
        sum += (long)share;
    }
    return sum;
}

// Single-steps a child through every input. It may print each of our own instructions' offset,
// stack pointer and return value.
static void step(bool prints) {
    pid_t child = fork();
    if (!child) {
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        raise(SIGSTOP);
        _exit(!parse_all(false));
    }
    for (int status; waitpid(child, &status, 0) == child && WIFSTOPPED(status);) {
        user_regs_struct now;
        iovec room = {&now, sizeof(now)};
        ptrace(PTRACE_GETREGSET, child, NT_PRSTATUS, &room);
        struct {
            unsigned long long pc, sp, value;
        } at = {STEPPED(now)};
        unsigned long offset = at.pc - (size_t)&__executable_start;
        if (prints && offset < (size_t)(&etext - &__executable_start))
            printf("%lx %llx %llx\n", offset, at.sp, at.value);
        ptrace(PTRACE_SINGLESTEP, child, 0, 0);
    }
}

static double microseconds() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **words) {
    const char alphabet[] = "(()*++,-#0123456789ab";
    srand(7);
    for (auto &input : inputs)
        for (int at = rand() % LONGEST; at >= 0; at--)
            input[at] = alphabet[rand() % (sizeof(alphabet) - 1)];
    if (!strncmp(words[1], "time", 4)) {
        int rounds = count > 2 ? atoi(words[2]) : 1;
        double begun = microseconds();
        for (int round = 0; round < rounds; round++)
            count > 2 ? (void)parse_all(false) : step(false);
        printf("%f\n", (microseconds() - begun) / rounds / INPUTS);
        return 0;
    }
    // Only two throw, since each takes the unwinder thousands of steps.
    strcpy(inputs[50], "+1(*\"");
    strcpy(inputs[51], "a((!");
    if (strcmp(words[1], "steps"))
        return printf("%ld\n", parse_all(!strcmp(words[1], "threads"))) < 0;
    // The first throw costs far more.
    parse_all(false);
    step(true);
}
