// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sending records to user space.
#pragma once

#include "shared.h"

// User space sets its size.
struct rw_ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1);
} rw_records SEC(".maps");

RW_INLINE uint64_t rw_sixteenths_of_ring_used(void) {
    return bpf_ringbuf_query(&rw_records, BPF_RB_AVAIL_DATA) >> (rw_config.ring_bits - 4);
}

RW_INLINE bool rw_output(void *ring, void *record, uint64_t size, bool wakes) {
    return !bpf_ringbuf_output(ring, record, size, wakes ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

// User space polls the ring, and is woken only for an urgent record or once the ring is 1/16 full.
RW_INLINE bool rw_send(void *record, uint64_t size, bool urgent) {
    return rw_output(&rw_records, record, size, urgent || rw_sixteenths_of_ring_used());
}

RW_INLINE void rw_wake_user_space(void) {
    uint64_t nothing = 0;
    rw_send(&nothing, sizeof(nothing), true);
}
