// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads a goroutine's profiler labels: see runtime/pprof/label.go. From Go 1.24 they are a slice of
// pairs of strings. Before, they are a map, whose buckets have eight marks, keys and values.
#pragma once

#include "abi.h"
#include "runtime.h"

#define GO_MOST_LABELS 16
enum { GO_MAP_SIZE = 8, GO_MAP_BUCKETS = 16, GO_BUCKET_SIZE = 272, GO_BUCKET_VALUES = 128 };
// A bucket ends with the address of one that takes its overflow.
enum { GO_BUCKET_NEXT = GO_BUCKET_SIZE - 8, GO_MOST_SLOTS = 64 };
// A mark below this stands for an empty slot.
enum { GO_FIRST_MARK = 5 };

typedef struct {
    // The slice's or the map's array, the bucket being read, and the next of so many slots.
    uint64_t array, bucket;
    uint32_t slot, slots;
} GoLabels;

RW_INLINE void go_begin_labels(Walk *walk, GoLabels *labels, uint64_t set) {
    uint64_t first = rw_guess(walk, set, 0), slots = rw_guess(walk, set, 8);
    *labels = (GoLabels){.array = first};
    // A map starts with its count and a random seed. A slice's array starts with a string, whose
    // address is only that small if it is empty.
    if (rw_guess(walk, first, 0) < BLOCK_SIZE && rw_guess(walk, first, 8)) {
        labels->array = labels->bucket = rw_guess(walk, first, GO_MAP_BUCKETS);
        slots = 8 << (rw_guess(walk, first, GO_MAP_SIZE) >> 8 & 3);
    } else if (slots > GO_MOST_LABELS) {
        slots = GO_MOST_LABELS;
    }
    labels->slots = labels->array ? slots : 0;
}

// The text item for a Go string, or 0 if it cannot be read.
RW_FUNCTION uint64_t rw_go_label(Walk *walk, uint64_t tag, uint64_t string) {
    if (!walk)
        return 0;
    uint64_t length = rw_guess(walk, string, 8);
    // An empty string may have no bytes to point to.
    uint64_t key = rw_text_key(walk, length ? rw_guess(walk, string, 0) : string, length);
    return key ? rw_item(walk, ITEM_LABEL | ITEM_TEXT, tag, key) : 0;
}

// A label that cannot be read is left out, and costs the stack nothing.
RW_INLINE Ending go_keep_label(Walk *walk, GoLabels *labels) {
    uint64_t slot = labels->slot++, key = labels->array + 32 * slot, value = key + 16;
    uint64_t bucket = labels->bucket;
    if (bucket) {
        if (slot % 8 == 7) {
            labels->bucket = rw_guess(walk, bucket, GO_BUCKET_NEXT);
            if (labels->bucket && labels->slots < GO_MOST_SLOTS)
                labels->slots += 8;
            else
                labels->bucket = labels->array += GO_BUCKET_SIZE;
        }
        if ((uint8_t)(rw_guess(walk, bucket, 0) >> 8 * (slot % 8)) < GO_FIRST_MARK)
            return ENDING_STEPPED;
        key = bucket + 8 + 16 * (slot % 8);
        value = key + GO_BUCKET_VALUES;
    }
    key = rw_go_label(walk, LABEL_KEY, key);
    value = rw_go_label(walk, GO_LABEL, value);
    return key && value ? rw_keep(walk, key) ?: rw_keep(walk, value) : ENDING_STEPPED;
}
