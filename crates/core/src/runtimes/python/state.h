// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Python's part of a walk: its state, and its reads.
#pragma once

#include "abi.h"
#include "runtime.h"

// Each call of the evaluation function executes a "run" of Python frames, and has an "anchor": a
// structure on the C stack. The anchor is the call's `cframe`, or from 3.13 the run's last frame.
struct python_state {
    // The next run: its first frame, its anchor, and the frame after its last.
    uint64_t frame, anchor, end;
    // The PyThreadState (during a search, the last one tried), and its interpreter.
    uint64_t thread, interpreter;
    // A hash of the native frames that last stood between two Python frames.
    uint64_t last_between;
    uint8_t phase, has_matched, has_shown, has_searched, has_subinterpreters;
};

typedef struct python_state PythonState;
typedef const PythonLayout PythonOffsets;

#define python_state(walk) rw_state_as(PythonState, walk)
#define python_layout(walk) rw_constants_as(PythonLayout, walk)

#define PYTHON_READ(walk, object, field) rw_word_at(walk, (object) + python_layout(walk)->field)
// The same for a frame's fields, which are read in every step.
#define PYTHON_FIELD(walk, frame, field) rw_field_at(walk, (frame) + python_layout(walk)->field)
