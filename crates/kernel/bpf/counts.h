// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Weights by event. Deleting an entry would race with adding to it, so there are two maps: user
// space empties the one that is not in use.
#pragma once

#include "records.h"
#include "scratch.h"

// The key is a bucket of time and an Event. Unless waits are recorded, user space shortens it, to
// leave out the waker, and unless probes are, the tag too.
struct rw_counts {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint64_t) + sizeof(Event));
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
    Weight *sum = bpf_map_lookup_elem(map, &counted->time_ns);
    if (sum)
        rw_add_weight(sum, &counted->weight);
    return sum || !bpf_map_update_elem(map, &counted->time_ns, &counted->weight, BPF_NOEXIST);
}

// A ring has one lock, so on a large machine each further group of CPUs has a ring for its events.
struct rw_ring rw_times_1 SEC(".maps"), rw_times_2 SEC(".maps"), rw_times_3 SEC(".maps"),
    rw_times_4 SEC(".maps"), rw_times_5 SEC(".maps"), rw_times_6 SEC(".maps"),
    rw_times_7 SEC(".maps");
_Static_assert(RING_GROUPS == 8, "");

RW_INLINE bool rw_send_in_group(uint32_t group, WeightRecord *counted) {
#define RW_SEND_IF_IN(number)                                                                      \
    if (number < rw_config.ring_groups && group == number)                                         \
        return rw_output(&rw_times_##number, counted, sizeof(*counted),                            \
                         bpf_ringbuf_query(&rw_times_##number, BPF_RB_AVAIL_DATA) >>               \
                             (GROUP_RING_BITS - 3));
    RW_SEND_IF_IN(1)
    RW_SEND_IF_IN(2)
    RW_SEND_IF_IN(3)
    RW_SEND_IF_IN(4)
    RW_SEND_IF_IN(5)
    RW_SEND_IF_IN(6)
    RW_SEND_IF_IN(7)
    // Stacks must still find room in this ring.
    uint64_t used = rw_sixteenths_of_ring_used();
    return used < 4 && rw_output(&rw_records, counted, sizeof(*counted), used);
}

// Up to a limit, since user space must keep up with a busy probe.
RW_INLINE bool rw_send_timed(WeightRecord *counted) {
    uint64_t bucket = counted->time_ns >> TIME_BUCKET_SHIFT;
    Tally *tally = rw_own_tally();
    if (!tally)
        return false;
    if (tally->timed_bucket < bucket) {
        tally->timed_bucket = bucket;
        tally->timed = 0;
    }
    if (tally->timed++ >= TIMED_PER_BUCKET)
        return false;
    return rw_send_in_group(bpf_get_smp_processor_id() / CPUS_PER_RING % RING_GROUPS, counted);
}

// An event is sent with its time if it may be. Else it is summed in the map under the middle of its
// bucket of time, or sent after all if the map is full.
RW_INLINE int rw_count(WeightRecord *counted) {
    counted->kind = RECORD_WEIGHT;
    if (!rw_config.keeps_times)
        counted->time_ns = 0;
    else if (rw_send_timed(counted))
        return 0;
    else
        counted->time_ns = (counted->time_ns >> (TIME_BUCKET_SHIFT - 1) | 1)
                           << (TIME_BUCKET_SHIFT - 1);
    // A call for each map lets the verifier inline the lookup.
    if (rw_state.active_counts ? rw_add_to(&rw_counts_1, counted)
                               : rw_add_to(&rw_counts_0, counted))
        return 0;
    if (!rw_send(counted, sizeof(*counted), false))
        rw_add_weight(&rw_state.overflow, &counted->weight);
    return 0;
}
