// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The environment of runtimes' steps in BPF. Each runtime is an object of its own. Unless one is
// linked in, nothing calls the functions that serve steps, and libbpf does not load them.
#pragma once

#include "keys.h"
#include "runtime_entry.h"
#include "runtime_memory.h"

#define RW_THREAD_NOTES 16384

// Weak placeholders, which the linker replaces with the entries of the runtimes that are wanted.
#define RW_EACH_ENTRY(do)                                                                          \
    do                                                                                             \
    (1) do(2) do(3) do(4) do(5) do(6) do(7) do(8) do(9) do(10) do(11) do(12) do(13) do(14) do(15)
#define RW_STAND_IN(number)                                                                        \
    __weak RW_FUNCTION Ending rw_runtime_##number(Walk *walk) { return ENDING_RUNTIME_UNREADY; }
RW_EACH_ENTRY(RW_STAND_IN)
RW_STAND_IN(locators)
_Static_assert(BUILT_IN_LIMIT == 15, "");

RW_INLINE bool rw_is_linked(uint32_t number) { return rw_config.runtimes >> number & 1; }

RW_INLINE Ending rw_env_call_runtime(Walk *walk, uint32_t due) {
#define RW_CALL_IF_DUE(number)                                                                     \
    if (rw_is_linked(number) && due == number)                                                     \
        return rw_runtime_##number(walk);
    RW_EACH_ENTRY(RW_CALL_IF_DUE)
    if (rw_is_linked(RUNTIME_FIRST_LOCATOR) && due >= RUNTIME_FIRST_LOCATOR)
        return rw_runtime_locators(walk);
    return ENDING_RUNTIME_UNREADY;
}

RW_INLINE uint32_t rw_env_descriptor_word(Walk *walk, uint32_t descriptor, uint32_t index) {
    return rw_word(descriptor + index);
}

// A capture must read all that user space will, so it may use no memo of an earlier walk.
RW_INLINE void rw_env_ready_room(Walk *walk) {
    rw_note_thread(&walk->cursor, bpf_get_current_task_btf());
    walk->room.walk_id = (uint64_t)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    walk->room.generation = walk->is_capturing ? walk->room.walk_id : rw_state.generation;
}

// Which runtimes each process has, as BPF or user space last saw. A wrong entry only makes a
// capture read the wrong parts of the target.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RUNTIME_HINTS);
    __type(key, uint32_t);
    __type(value, RuntimeHint);
} rw_hints SEC(".maps");

RW_INLINE RuntimeHint *rw_hint_at(uint64_t address_space, uint32_t runtime) {
    uint32_t index = (address_space + runtime * HINT_STRIDE) % RUNTIME_HINTS;
    return bpf_map_lookup_elem(&rw_hints, &index);
}

RW_INLINE void rw_env_note_runtime(Walk *walk) {
    const RuntimeCursor *runtime = &walk->cursor.runtime;
    RuntimeHint *hint = rw_hint_at(walk->cursor.address_space, runtime->number);
    // Writing only on a change keeps the entry in the caches of all CPUs.
    if (hint && (hint->address_space != walk->cursor.address_space ||
                 hint->descriptor != runtime->descriptor))
        *hint = (RuntimeHint){walk->cursor.address_space, runtime->load_bias, runtime->descriptor,
                              runtime->number};
}

struct rw_line_record {
    MemoryRecord record;
    uint8_t bytes[LINE_SIZE];
};

RW_INLINE void rw_env_capture_line(Walk *walk, uint64_t address) {
    struct rw_line_record *line = bpf_ringbuf_reserve(&rw_records, sizeof(*line), 0);
    if (!line)
        return;
    address &= -(uint64_t)LINE_SIZE;
    line->record =
        (MemoryRecord){.kind = RECORD_MEMORY, .key = walk->snapshot_key, .address = address};
    if (bpf_probe_read_user(line->bytes, LINE_SIZE, (void *)address))
        bpf_ringbuf_discard(line, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(line, BPF_RB_NO_WAKEUP);
}

RW_INLINE Ending rw_env_read_heap(Walk *walk, void *into, uint32_t size, uint64_t address) {
    return rw_env_read(walk, into, size, address);
}

RW_INLINE Ending rw_env_read_text(Walk *walk, uint32_t size, uint64_t address) {
    bool is_read = bpf_probe_read_user_str(walk->room.bytes, size, (void *)address) >= 0;
    return is_read ? ENDING_STEPPED : ENDING_PAGE_ABSENT;
}

RW_INLINE bool rw_env_is_told(Walk *walk, uint64_t key) {
    uint64_t *seen = rw_seen_entry(key);
    return seen && *seen == key;
}

RW_INLINE void rw_env_set_told(Walk *walk, uint64_t key) {
    uint64_t *seen = rw_seen_entry(key);
    if (seen)
        *seen = key;
}

RW_INLINE bool rw_env_tell(Walk *walk, uint64_t key, uint64_t offset, uint32_t size) {
    MemoryRecord *header = (MemoryRecord *)walk->room.bytes - 1;
    *header = (MemoryRecord){.kind = RECORD_BYTES, .key = key, .address = offset};
    return rw_send(header, sizeof(*header) + size, false);
}

RW_INLINE bool rw_env_ask(Walk *walk, uint64_t key, uint32_t size) {
    _Static_assert(sizeof(QuestionRecord) == sizeof(walk->room.bytes_header), "");
    QuestionRecord *header = (void *)walk->room.bytes_header;
    header->kind = RECORD_QUESTION;
    header->runtime = walk->cursor.runtime.number;
    header->key = key;
    header->time_ns = bpf_ktime_get_ns();
    rw_task_numbers(bpf_get_current_task_btf(), &header->pid, &header->tid);
    bool is_urgent = header->time_ns - rw_state.asked_ns > QUESTION_WAIT_NS;
    if (is_urgent)
        rw_state.asked_ns = header->time_ns;
    return rw_send(header, sizeof(*header) + size, is_urgent);
}

RW_FUNCTION int rw_can_wait(Walk *walk) {
    struct rw_scratch *scratch = walk ? rw_scratch_at(walk->process) : NULL;
    return scratch && !walk->is_capturing && rw_config.pages_in &&
           walk->absent != scratch->paged_in && rw_resumes_before_user_mode(scratch) &&
           (scratch->may_sleep || rw_can_resume());
}

struct rw_thread_note {
    uint64_t owner;
    uint64_t words[NOTE_WORDS];
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, RW_THREAD_NOTES);
    __type(key, uint32_t);
    __type(value, struct rw_thread_note);
} rw_thread_notes SEC(".maps");

// The entry for the current thread and runtime. It is theirs only if it has that `owner`.
RW_INLINE struct rw_thread_note *rw_own_note(Walk *walk, uint64_t *owner) {
    uint32_t task = bpf_get_current_pid_tgid(), runtime = walk->cursor.runtime.number;
    uint32_t index = (task + runtime * HINT_STRIDE) % RW_THREAD_NOTES;
    *owner = walk->cursor.address_space << 32 | task << 5 | runtime;
    return bpf_map_lookup_elem(&rw_thread_notes, &index);
}

RW_FUNCTION uint64_t rw_recall(Walk *walk, uint32_t index) {
    uint64_t owner = 0;
    struct rw_thread_note *note = walk ? rw_own_note(walk, &owner) : NULL;
    return note && note->owner == owner ? note->words[index % NOTE_WORDS] : 0;
}

RW_FUNCTION int rw_remember(Walk *walk, uint32_t index, uint64_t word) {
    uint64_t owner = 0;
    struct rw_thread_note *note = walk ? rw_own_note(walk, &owner) : NULL;
    if (!note)
        return 0;
    if (note->owner != owner)
        *note = (struct rw_thread_note){owner};
    note->words[index % NOTE_WORDS] = word;
    return 0;
}
