// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Turns an address in the current process into a frame (file and offset), which can be symbolized
// after the process has exited.
#pragma once

#include "walk.h"

// Returns 0 if the address is not in a mapping that user space has published.
RW_FUNCTION __u64 rootward__frame_at(__u64 address) {
    int slot = rootward__claim();
    struct rw_scratch *scratch = rw_scratch_at(slot);
    if (!scratch)
        return 0;
    rw_ready_scratch(scratch, slot, bpf_get_current_task_btf());
    uint64_t frame = 0;
    Ending ending = rw_place(&scratch->walk, &frame, address);
    rw_release_scratch(scratch);
    return ending ? 0 : frame;
}
