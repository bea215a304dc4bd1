// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Small programs that user space runs, or tries, before it traces branches.

#include "kernel.h"

#include "rootward.h"
#include "walker_types.h"

char rw_license[] SEC("license") = "Dual MIT/GPL";

union rw_answer {
    uint8_t block[BLOCK_SIZE];
    struct rootward_branches branches;
} rw_answer SEC(".data.answer") = {};

SEC("?raw_tp")
int rw_read_text(uint64_t *arguments) {
    return bpf_probe_read_kernel(rw_answer.block, sizeof(rw_answer.block), (void *)arguments[0]);
}

SEC("?raw_tp")
int rw_try_snapshot(void *context) {
    rootward_branch_snapshot(&rw_answer.branches);
    return 0;
}

SEC("?uprobe.multi")
int rw_try_multi(void *context) { return 0; }
