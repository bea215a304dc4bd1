// Loads small BPF programs, written as instructions.
#pragma once

#include <err.h>
#include <linux/bpf.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#define INSTRUCTION(code, to, from, offset, value)                                                 \
    ((struct bpf_insn){code, to, from, offset, value})
#define SET(to, value) INSTRUCTION(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value)
#define CALL(helper) INSTRUCTION(BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_##helper)
#define RETURN INSTRUCTION(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

static inline int bpf(int command, union bpf_attr *arguments) {
    int result = syscall(SYS_bpf, command, arguments, sizeof(*arguments));
    if (result < 0)
        err(1, "bpf command %d", command);
    return result;
}

static union bpf_attr load = {.prog_name = "own_program"};

static inline int load_bpf(int type, const struct bpf_insn *code, size_t size) {
    load.prog_type = type;
    load.insns = (size_t)code;
    load.insn_cnt = size / sizeof(*code);
    load.license = (size_t) "GPL";
    return bpf(BPF_PROG_LOAD, &load);
}
