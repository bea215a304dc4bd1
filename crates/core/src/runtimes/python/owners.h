// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the asyncio task and the `threading.Thread` that a stack belongs to. Neither is worth
// truncating it for, so every read here may fail.
#pragma once

#include "code.h"

// After an object's header, a Handle has its slots in the order of their names, and a type has its
// flags.
enum { PYTHON_HANDLE_CALLBACK = 8, PYTHON_HANDLE_CONTEXT = 24, PYTHON_TYPE_FLAGS = 152 };
enum { PYTHON_IS_INT = 1 << 24, PYTHON_IS_STRING = 1 << 28 };
// The words of a Task among which its name and its context stand side by side.
enum { PYTHON_TASK_FIRST = 10, PYTHON_TASK_LAST = 22 };

// The size of an object's header, which ends with its type.
#define python_header(walk) python_layout(walk)->bytes_size

RW_FUNCTION uint64_t rw_python_task_name(Walk *walk, uint64_t task, uint64_t context) {
    if (!walk || !context)
        return 0;
#pragma GCC unroll 1
    for (int index = PYTHON_TASK_FIRST; index < PYTHON_TASK_LAST; index++) {
        if (rw_guess(walk, task, python_header(walk) + 8 * index + 8) == context)
            return rw_guess(walk, task, python_header(walk) + 8 * index);
    }
    return 0;
}

// A task's Handle calls either a wrapper whose first field is the task, or a method that is bound
// to it. The Handle has the task's context.
RW_INLINE Ending python_label_task(Walk *walk, uint64_t handle) {
    uint64_t header = python_header(walk);
    uint64_t callback = rw_guess(walk, handle, header + PYTHON_HANDLE_CALLBACK);
    uint64_t context = rw_guess(walk, handle, header + PYTHON_HANDLE_CONTEXT);
    uint64_t name = rw_python_task_name(walk, rw_guess(walk, callback, header), context)
                        ?: rw_python_task_name(walk, rw_guess(walk, callback, header + 8), context);
    uint64_t flags = rw_guess(walk, rw_guess(walk, name, header - 8), header + PYTHON_TYPE_FLAGS);
    bool is_told = true;
    // From 3.12, a task that was given no name has just a number, which is one digit of an int.
    uint64_t text = flags & PYTHON_IS_STRING ? python_string_key(walk, &is_told, name) : 0;
    uint32_t number = flags & PYTHON_IS_INT ? rw_guess(walk, name, header + 8) : 0;
    walk->room.bytes[0] = text;
    walk->room.bytes[1] = number;
    uint64_t key = rw_mix(rw_mix(PYTHON_TASK, text), number) & RW_ITEM_VALUE_MASK;
    is_told = is_told && (text || number) && rw_tell(walk, key, 2 * sizeof(uint64_t));
    walk->room.failure = 0;
    return is_told ? rw_label_value(walk, PYTHON_TASK, key) : ENDING_STEPPED;
}

RW_FUNCTION Ending rw_python_look_at_self(Walk *walk, uint64_t frame, uint64_t role) {
    if (!walk)
        return ENDING_RUNTIME_LOST;
    uint64_t self = rw_guess(walk, frame, python_layout(walk)->frame_locals);
    self &= ~PYTHON_REFERENCE_FLAGS;
    if (role == PYTHON_RUNS_TASK)
        return python_label_task(walk, self);
    // A later thread may have the same addresses, but not the same ID, which follows `thread_id`.
    uint64_t id = rw_guess(walk, python_state(walk)->thread, python_layout(walk)->thread_id + 8);
    uint64_t key = rw_mix(rw_mix(self, id), walk->cursor.address_space);
    walk->room.bytes[0] = self;
    rw_ask(walk, key, sizeof(self));
    return ENDING_STEPPED;
}
