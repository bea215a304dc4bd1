// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What is linked into other people's programs: all that rootward.h declares.

#define RW_LIBRARY

#include "stack_key.h"
#include "frame_at.h"
