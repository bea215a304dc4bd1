// SPDX-License-Identifier: MIT OR GPL-2.0-only
// V8's frames, by frame-constants.h.
#pragma once

#include "runtime.h"

// Below the frame pointer: a context or twice the frame's type, and then a JavaScript frame's
// function. An interpreted one also has its bytecode, and the offset in that at its last call.
#define NODE_CONTEXT 8
#define NODE_CALLEE 16
#define NODE_BYTECODE 32
#define NODE_OFFSET 40
// Above it.
#define NODE_RETURN 8
