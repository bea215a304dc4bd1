// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that a runtime's steps may do: read memory, keep frames and labels, and hand the walk on.
// Steps include only this, and are compiled both for BPF and for user space. See docs/runtimes.md.
#pragma once

#include "frames.h"
#include "instructions.h"
#include "memory.h"

// Defines the runtime's entry from its step, `Ending step(Walk *)`. The walker calls the entry at
// each claimed frame, again and again until the step hands the walk on. A step that fails is
// undone, so that it can be retried elsewhere. Handing on cannot be undone, so it must come last.
#define RW_DEFINE_STEPS(step)                                                                      \
    RW_FUNCTION Ending RW_ENTRY(Walk *walk) {                                                      \
        if (!walk)                                                                                 \
            return ENDING_RUNTIME_LOST;                                                            \
        RW_TRY(rw_begin_runtime_step(walk));                                                       \
        return rw_end_runtime_step(walk, step(walk));                                              \
    }

// The most steps that a runtime may take from one claimed frame, and in a capture.
#define RW_RUNTIME_STEPS 65536
#define RW_CAPTURE_STEPS 16384

Ending rw_ready_runtime(Walk *walk);
Ending rw_settle_runtime_step(Walk *walk, Ending ending);

// Most steps follow another and succeed, and those make no call here or in rw_end_runtime_step.
RW_INLINE Ending rw_begin_runtime_step(Walk *walk) {
    RuntimeCursor *runtime = &walk->cursor.runtime;
    RuntimeRoom *room = &walk->room;
    if (!walk->has_room || !(walk->cursor.flags & CURSOR_IN_RUNTIME) ||
        runtime->steps - 1 >= RW_CAPTURE_STEPS - 1)
        RW_TRY(rw_ready_runtime(walk));
    walk->pending_frame = runtime->steps ? 0 : runtime->frame;
    room->failure = 0;
    room->frame_count_before = walk->cursor.frame_count;
    room->hash_before = walk->hash;
    __builtin_memcpy(room->state_before, runtime->state, sizeof(runtime->state));
    return ENDING_STEPPED;
}

RW_INLINE Ending rw_end_runtime_step(Walk *walk, Ending ending) {
    if (rw_unlikely(ending | walk->room.failure | walk->is_capturing))
        return rw_settle_runtime_step(walk, ending);
    walk->cursor.runtime.steps++;
    walk->pending_frame = 0;
    return ENDING_STEPPED;
}

// The step's state, its descriptor's constants, and variables that last for one step, as structs.
#define RW_VIEW(type, words)                                                                       \
    ({                                                                                             \
        _Static_assert(sizeof(type) <= sizeof(words), #type " is too large");                      \
        (type *)(void *)(words);                                                                   \
    })
#define rw_state_as(type, walk) RW_VIEW(type, (walk)->cursor.runtime.state)
#define rw_constants_as(type, walk) RW_VIEW(const type, (walk)->room.constants)
#define rw_variables_as(type, walk) RW_VIEW(type, (walk)->room.variables)

// Whether the claimed frame is where the thread stopped, rather than a caller.
RW_INLINE bool rw_is_leaf(const Walk *walk) { return walk->cursor.flags & CURSOR_AT_INSTRUCTION; }

RW_INLINE bool rw_is_in_generated_code(const Walk *walk) {
    return walk->cursor.runtime.frame & FRAME_ANONYMOUS;
}

// Nothing is mapped below vm.mmap_min_addr. Allocators that choose their addresses at random do
// come below 4 GiB.
RW_INLINE bool rw_may_be_address(uint64_t word) { return word >= 1 << 16; }

// Reading. These go through a cache of aligned 128-byte "lines" in walk->room, the steps' working
// memory. That suits scattered reads, such as a struct's fields. A stack is read through a copy of
// up to a page of it, the "window".

// The word at an address. A failure makes the whole step fail, and every later read give 0.
uint64_t rw_word_at(Walk *walk, uint64_t address);
// The word at `base` + `offset`, which may be no valid address. A failure just gives 0.
uint64_t rw_guess(Walk *walk, uint64_t base, uint64_t offset);
// A word of the stack, through rw_read_ahead. A failure is as for rw_word_at.
uint64_t rw_stack_word(Walk *walk, uint64_t address);
// A register's value in the claimed frame, or 0 if it cannot be had.
uint64_t rw_register_or_zero(Walk *walk, uint64_t number);

#ifndef __bpf__
// Its value where the walk began in user space, or 0.
uint64_t rw_host_first_register(Walk *walk, uint32_t number);
bool rw_host_was_there(Walk *walk, uint64_t address, uint64_t hash);
#endif

// Whether what the step has read at an address that may be used again, given by its hash, was there
// when the thread stopped. For steps that read late, it was only if earlier walks saw it too.
RW_INLINE bool rw_was_there(Walk *walk, uint64_t address, uint64_t hash) {
#ifdef __bpf__
    return true;
#else
    return rw_host_was_there(walk, address, hash);
#endif
}

// Hashes the first 512 of these bytes and the last 8, through rw_guess.
RW_INLINE uint64_t rw_guess_hash(Walk *walk, uint64_t address, uint64_t size) {
    uint64_t last = rw_guess(walk, address, size < 8 ? 0 : size - 8);
    uint64_t hash = rw_mix(size, size ? last << (size < 8 ? 64 - 8 * size : 0) : 0);
#pragma GCC unroll 1
    for (uint64_t offset = 0; offset < 512; offset += 8) {
        if (offset + 8 >= size)
            break;
        hash = rw_mix(hash, rw_guess(walk, address, offset));
    }
    return hash;
}

// The length of a C string, up to 512.
uint64_t rw_text_length(Walk *walk, uint64_t address);

// A larger value in a TLS descriptor is no offset, but the address of a module ID and an offset.
#define RW_STATIC_TLS_LIMIT (1 << 22)

// The address of a thread-local variable of the runtime's file, by one of the TLS_* ways. It is 0
// if the thread has no block for that file yet.
RW_INLINE uint64_t rw_thread_local(Walk *walk, uint32_t kind, uint64_t constant) {
    uint64_t thread = walk->cursor.thread_pointer;
    if (kind == TLS_FIXED)
        return thread + constant;
    uint64_t entry = rw_word_at(walk, walk->cursor.runtime.load_bias + (constant >> 32));
    if (kind == TLS_BY_OFFSET ||
        (kind == TLS_BY_DESCRIPTOR && (int64_t)entry < RW_STATIC_TLS_LIMIT))
        return thread + entry + (int32_t)constant;
    if (kind == TLS_BY_DESCRIPTOR) {
        constant += rw_word_at(walk, entry + 8);
        entry = rw_word_at(walk, entry);
    }
    // glibc's dynamic thread vector has 16 bytes for each module, with its length at index -1.
    uint64_t vector = rw_word_at(walk, thread + RW_THREAD_VECTOR);
    uint64_t block =
        entry > rw_word_at(walk, vector - 16) ? 0 : rw_word_at(walk, vector + 16 * entry);
    return block && block != ~0ull ? block + (int32_t)constant : 0;
}

// Makes the step fail, unless it has already.
RW_INLINE void rw_fail(Walk *walk, Ending failure) {
    walk->room.failure = walk->room.failure ?: failure;
}

Ending rw_read_line(Walk *walk, uint64_t address);
Ending rw_read_across_lines(Walk *walk, uint64_t *into, uint64_t address);

RW_INLINE bool rw_has_line(const RuntimeRoom *room, uint64_t address) {
    uint64_t line = address / LINE_SIZE % LINE_COUNT;
    return room->lines_read >> line & 1 && address - room->line_starts[line] < LINE_SIZE;
}

RW_INLINE uint64_t rw_word_in_line(const RuntimeRoom *room, uint64_t address) {
    uint64_t offset = address % LINES_SIZE;
    RW_OPAQUE(offset);
    return offset <= LINES_SIZE - 8 ? rw_load(room->lines + offset) : 0;
}

// As rw_word_at, with no call if the line has been read. It suits a hot struct's later fields.
RW_INLINE uint64_t rw_field_at(Walk *walk, uint64_t address) {
    bool is_at_hand = address % LINE_SIZE <= LINE_SIZE - 8 && rw_has_line(&walk->room, address);
    return is_at_hand ? rw_word_in_line(&walk->room, address) : rw_word_at(walk, address);
}

// Reads a word, and leaves it to the caller what a failure means.
RW_INLINE Ending rw_peek(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_unlikely(address % LINE_SIZE > LINE_SIZE - 8))
        return rw_read_across_lines(walk, into, address);
    if (!rw_has_line(&walk->room, address))
        RW_TRY(rw_read_line(walk, address));
    *into = rw_word_in_line(&walk->room, address);
    return ENDING_STEPPED;
}

// Whether a walk that failed at the page last found absent would be finished later.
int rw_can_wait(Walk *walk);

Ending rw_change_mapping(Walk *walk, uint64_t address);

// Converts an address to a frame, without subtracting one as for a return address. Fails with
// ENDING_OUTSIDE_CODE if it is not in code.
RW_INLINE Ending rw_place(Walk *walk, uint64_t *into, uint64_t address) {
    if (rw_unlikely(!rw_is_in(&walk->mapping, address)))
        RW_TRY(rw_change_mapping(walk, address));
    *into = address + walk->mapping.frame_bias;
    return rw_is_unlisted(&walk->mapping) ? ENDING_UNKNOWN_FILE : ENDING_STEPPED;
}

// Remembering. Both caches outlive the walk, and may forget anything at any time.

// The entry for a key, such as a frame. The caller checks whether it has that key.
RW_INLINE Memo *rw_memo(Walk *walk, uint64_t key) {
    return &walk->room.memos[key * RW_GOLDEN_RATIO >> (64 - MEMO_BITS)];
}

// The runtime's NOTE_WORDS words about the current thread. They may be stale, so check them.
uint64_t rw_recall(Walk *walk, uint32_t index);
int rw_remember(Walk *walk, uint32_t index, uint64_t word);

// Keeping frames and labels. A native frame is kept with rw_keep in frames.h.

#define RW_ITEM_VALUE_MASK ((1ull << ITEM_VALUE_BITS) - 1)

RW_INLINE uint64_t rw_item(const Walk *walk, uint64_t sort, uint64_t tag, uint64_t value) {
    uint64_t runtime = (uint64_t)walk->cursor.runtime.number << ITEM_RUNTIME_SHIFT;
    return FRAME_ITEM | runtime | sort | (tag & 15) << ITEM_VALUE_BITS |
           (value & RW_ITEM_VALUE_MASK);
}

uint64_t rw_text_key(Walk *walk, uint64_t address, uint64_t limit);

RW_INLINE Ending rw_keep_text_item(Walk *walk, uint64_t sort, uint64_t tag, uint64_t address,
                                   uint64_t limit) {
    uint64_t key = rw_text_key(walk, address, limit);
    return key ? rw_keep(walk, rw_item(walk, sort | ITEM_TEXT, tag, key)) : ENDING_PAGE_ABSENT;
}

// Items, which the runtime's Rust turns into frames and labels. A text ends at a zero or `limit`.
#define rw_keep_value(walk, tag, value) rw_keep(walk, rw_item(walk, 0, tag, value))
#define rw_label_value(walk, tag, value) rw_keep(walk, rw_item(walk, ITEM_LABEL, tag, value))
#define rw_keep_text(walk, tag, address, limit) rw_keep_text_item(walk, 0, tag, address, limit)
#define rw_label_text(walk, tag, address, limit)                                                   \
    rw_keep_text_item(walk, ITEM_LABEL, tag, address, limit)

// Telling user space what a key stands for. That is done once in each "generation", which ends when
// a long recording makes user space forget unused keys. Each returns whether it has the data.

// A capture must read all that user space may need, so nothing counts as told during one.
int rw_is_told(Walk *walk, uint64_t key);
// A key for the first BYTES_AT_ONCE of these bytes. Its low three bits are those of `seed`.
uint64_t rw_bytes_key(Walk *walk, uint64_t address, uint64_t size, uint64_t seed);
// Tells up to BYTES_LIMIT bytes of the target's memory.
int rw_tell_memory(Walk *walk, uint64_t key, uint64_t address, uint64_t size);
// Tells the start of room.bytes.
int rw_tell(Walk *walk, uint64_t key, uint64_t size);

// Asks user space what frames `key` stands for. The start of room.bytes goes to the process's
// `answer`, within milliseconds. That suits tables that are too large to tell.
int rw_ask(Walk *walk, uint64_t key, uint64_t size);

// Handing the walk on. A step may also return ENDING_WHOLE.

// Leaves the claimed frame to its native rule.
RW_INLINE Ending rw_decline(Walk *walk) {
    RW_TRY(walk->room.failure);
    walk->cursor.flags =
        (walk->cursor.flags & (CURSOR_AT_INSTRUCTION | CURSOR_SP_IS_LOW)) | CURSOR_DECLINED;
    return ENDING_STEPPED;
}

// The same, but the frame is not kept, since the runtime's own frames take its place.
RW_INLINE Ending rw_replace(Walk *walk) {
    RW_TRY(rw_decline(walk));
    walk->cursor.flags |= CURSOR_REPLACED;
    return ENDING_STEPPED;
}

// Returns through the return address at `slot`. The preserved registers keep their values.
Ending rw_return_through(Walk *walk, uint64_t slot);

// Continues at another frame. Its other registers are unknown until rw_give_* sets them.
RW_INLINE Ending rw_go_on(Walk *walk, uint64_t pc, uint64_t sp, uint32_t flags) {
    RW_TRY(walk->room.failure);
    rw_move_to(&walk->cursor, pc, sp, flags);
    walk->cursor.known = RW_SP_AND_PC;
    walk->cursor.in_memory = 0;
    return ENDING_STEPPED;
}

// The same, for a frame that is known to be the runtime's: its step comes next, with no lookup.
RW_INLINE Ending rw_stay_at(Walk *walk, uint64_t pc, uint64_t sp) {
    return rw_go_on(walk, pc, sp, CURSOR_IN_RUNTIME);
}

// `number` must be a constant.
RW_INLINE void rw_give_register(Walk *walk, uint32_t number, uint64_t value) {
    walk->cursor.registers[number] = value;
    walk->cursor.known |= RW_BIT(number);
    walk->cursor.in_memory &= ~RW_BIT(number);
}

RW_INLINE void rw_give_saved(Walk *walk, uint32_t number, uint64_t address) {
    rw_give_register(walk, number, address);
    walk->cursor.in_memory |= RW_BIT(number);
}

// Capturing. User space finishes a snapshot too late to trust the target's heap. So BPF first calls
// the steps of each runtime in the process, with a fresh state, to read all that they may need
// there. The snapshot gets all the memory that they read. Such steps keep no frame and do not hand
// on: they end with ENDING_WHOLE.

RW_INLINE bool rw_is_capturing(const Walk *walk) { return walk->is_capturing; }

// Adds a whole range to the snapshot. With a size of 0, it is a stack from `start` to its end.
RW_INLINE bool rw_capture_range(Walk *walk, uint64_t start, uint64_t size) {
    uint64_t count = walk->room.captured_count;
    RW_OPAQUE(count);
    if (count >= CAPTURED_RANGES)
        return false;
    walk->room.captured[count] = (Extent){start, size};
    walk->room.captured_count = count + 1;
    return true;
}
