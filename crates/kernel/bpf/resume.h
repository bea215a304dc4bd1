// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The programs that finish parked walks on kernels that allow no task work from an atomic hook.
#pragma once

#include "stack_key.h"

// One fault can map its neighbours too, up to a huge page of them.
#define RW_FAULT_REACH (2 << 20)

// Loaded as sleepable. It is exact for events in a system call, as no user code has run since.
SEC("?tp_btf/sys_exit")
int rw_on_syscall_exit(void *context) {
    if (rw_state.parked_count)
        rootward__page_in();
    return 0;
}

// The guard. Back in user mode, a task must fault to return through an absent stack page. Its stack
// may change after that, so the walks that wait for that page are dropped.
SEC("?tp_btf/page_fault_user")
int rw_on_page_fault(uint64_t *arguments) {
    if (rw_state.parked_count && !(arguments[2] & FAULT_ON_PRESENT_PAGE))
        rw_abandon_parked(arguments[0], RW_FAULT_REACH);
    return 0;
}
