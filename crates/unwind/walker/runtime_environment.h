// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What runtimes' steps need from the environment, beyond environment.h. It also defines
// rw_can_wait, rw_recall and rw_remember from runtime.h.
#pragma once

#include "environment.h"

// Takes a step of the runtime with this number. Without its steps, it is ENDING_RUNTIME_UNREADY.
RW_ENVIRONMENT Ending rw_env_call_runtime(Walk *walk, uint32_t number);

// One of a descriptor's 32-bit words.
RW_ENVIRONMENT uint32_t rw_env_descriptor_word(Walk *walk, uint32_t descriptor, uint32_t index);

// Sets room.walk_id and room.generation, and the cursor's thread pointer and address space.
RW_ENVIRONMENT void rw_env_ready_room(Walk *walk);

// Notes that the process has the current runtime, which later snapshots will ask to capture.
RW_ENVIRONMENT void rw_env_note_runtime(Walk *walk);

// Adds the line that holds `address` to the snapshot that is being captured.
RW_ENVIRONMENT void rw_env_capture_line(Walk *walk, uint64_t address);

// As rw_env_read, for memory that is not the thread's stack.
RW_ENVIRONMENT Ending rw_env_read_heap(Walk *walk, void *into, uint32_t size, uint64_t address);

// Copies a string of fewer than `size` bytes to room.bytes, and leaves the bytes after it alone.
RW_ENVIRONMENT Ending rw_env_read_text(Walk *walk, uint32_t size, uint64_t address);

// Whether user space has all the data of this key.
RW_ENVIRONMENT bool rw_env_is_told(Walk *walk, uint64_t key);
RW_ENVIRONMENT void rw_env_set_told(Walk *walk, uint64_t key);

// Gives user space the start of room.bytes, as the part of a key's data at `offset`. Returns
// whether there was room.
RW_ENVIRONMENT bool rw_env_tell(Walk *walk, uint64_t key, uint64_t offset, uint32_t size);

// Gives user space the start of room.bytes, as the current runtime's question about a key.
RW_ENVIRONMENT bool rw_env_ask(Walk *walk, uint64_t key, uint32_t size);
