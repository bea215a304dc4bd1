// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Small programs that are loaded one at a time, only to learn whether the kernel accepts them.

#include "task_work.h"

char rw_license[] SEC("license") = "Dual MIT/GPL";

static int rw_sleep(struct bpf_map *map, void *key, void *value) {
    uint64_t word;
    bpf_copy_from_user(&word, sizeof(word), NULL);
    return 0;
}

SEC("?perf_event")
int rw_try_task_work(void *context) { return rw_schedule_work(0, rw_sleep); }

// It is never attached or run.
SEC("?raw_tp")
int rw_try_endless_loop(void *context) {
    while (bpf_get_prandom_u32())
        ;
    return 0;
}
