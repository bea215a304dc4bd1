// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The walker, compiled for user space. The rest of its environment is in src/walk/environment.rs.

#include "runtime_entry.h"
#include "runtime_memory.h"

typedef Ending (*Steps)(Walk *walk);
extern Steps rw_host_steps_of(Walk *walk, uint32_t number);

// Steps until the walk ends, or has taken `*steps_left` steps.
Ending rw_host_run(Walk *walk, uint32_t *steps_left) {
    for (; *steps_left; --*steps_left)
        RW_TRY(rw_step_anywhere(walk));
    return ENDING_TOO_DEEP;
}

void rw_host_begin(Walk *walk) {
    rw_begin(walk);
    walk->room.constants_from = 0;
}

Ending rw_env_call_runtime(Walk *walk, uint32_t number) {
    Steps steps = rw_host_steps_of(walk, number);
    return steps ? steps(walk) : ENDING_RUNTIME_UNREADY;
}

// Every walk is a generation, so that it tells all that its frames need.
void rw_env_ready_room(Walk *walk) { walk->room.generation = ++walk->room.walk_id; }

Ending rw_env_read_text(Walk *walk, uint32_t size, uint64_t address) {
    char *text = (char *)walk->room.bytes;
    for (uint32_t index = 0; index + 1 < size; index++) {
        RW_TRY(rw_env_read(walk, text + index, 1, address + index));
        if (!text[index])
            break;
    }
    return ENDING_STEPPED;
}

// Only BPF captures, waits for pages and keeps notes.
void rw_env_note_runtime(Walk *walk) {}
void rw_env_capture_line(Walk *walk, uint64_t address) {}
void rw_env_set_told(Walk *walk, uint64_t key) {}
int rw_can_wait(Walk *walk) { return false; }
uint64_t rw_recall(Walk *walk, uint32_t index) { return 0; }
int rw_remember(Walk *walk, uint32_t index, uint64_t word) { return 0; }
