// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Weights by event. Deleting an entry would race with adding to it, so there are two maps: user
// space empties the one that is not in use.
#pragma once

#include "records.h"

// Unless waits are recorded, user space shortens the key to `Event.place`, leaving out the waker.
struct rw_counts {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(Event));
    __uint(value_size, sizeof(Weight));
} rw_counts_0 SEC(".maps"), rw_counts_1 SEC(".maps");

RW_INLINE void rw_add_weight(volatile Weight *sum, const Weight *weight) {
    __sync_fetch_and_add(&sum->count, weight->count);
    __sync_fetch_and_add(&sum->total, weight->total);
    if (!rw_config.waits)
        return;
    __sync_fetch_and_add(&sum->runnable_ns, weight->runnable_ns);
    __sync_fetch_and_add(&sum->running_ns, weight->running_ns);
    if (sum->longest_ns < weight->longest_ns)
        sum->longest_ns = weight->longest_ns;
}

RW_INLINE bool rw_add_to(void *map, const WeightRecord *counted) {
    Weight *sum = bpf_map_lookup_elem(map, &counted->event);
    if (sum)
        rw_add_weight(sum, &counted->weight);
    return sum || !bpf_map_update_elem(map, &counted->event, &counted->weight, BPF_NOEXIST);
}

// If the map is full, the weight is sent through the ring buffer.
RW_INLINE int rw_count(WeightRecord *counted) {
    // A call for each map lets the verifier inline the lookup.
    if (rw_state.active_counts ? rw_add_to(&rw_counts_1, counted)
                               : rw_add_to(&rw_counts_0, counted))
        return 0;
    counted->kind = RECORD_WEIGHT;
    if (!rw_send(counted, sizeof(*counted), false))
        rw_add_weight(&rw_state.overflow, &counted->weight);
    return 0;
}
