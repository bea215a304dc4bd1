// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Steps out of YJIT's code. It keeps Ruby's own frames, and all of it shares one native frame: see
// gen_entry_prologue().
#pragma once

#include "runtime.h"

// Ruby 3.1 has no YJIT here.
RW_INLINE bool rw_ruby_is_pushing(Walk *walk, uint64_t pc) { return false; }

// That frame has a frame pointer.
RW_INLINE Ending ruby_leave_yjit(Walk *walk, Ahead *ahead) { return rw_replace(walk); }
