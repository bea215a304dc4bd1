// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for the runtime's steps, and cuts each stack at its first managed frame.

#include "runtime.h"

RW_INLINE Ending beam_refuse(Walk *walk) { return ENDING_RUNTIME_UNPORTED; }

RW_DEFINE_STEPS(beam_refuse)
