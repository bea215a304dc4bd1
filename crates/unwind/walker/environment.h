// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions that the walker needs from its environment. BPF and user space each supply them.
// An Ending that they return is ENDING_STEPPED if the walk can go on.
#pragma once

#include "common.h"

// Copies the eight bytes of code before `address`, a return address in walk->mapping.
// ENDING_NO_RULES means that the code can no longer be read.
RW_ENVIRONMENT Ending rw_env_code_before(Walk *walk, uint64_t *into, uint64_t address);

// Sets walk->mapping to the executable mapping that holds `address`.
RW_ENVIRONMENT Ending rw_env_mapping(Walk *walk, uint64_t address);

// Finds the rule for a frame in walk->mapping.
RW_ENVIRONMENT Ending rw_env_rule(Walk *walk, Rule *into, uint64_t frame);

// Returns the return address that a uretprobe replaced in a function that was entered with this
// stack pointer, or 0.
RW_ENVIRONMENT uint64_t rw_env_taken_return(Walk *walk, uint64_t sp);

// Returns the descriptor of the runtime that claims a frame in walk->mapping. For a file, call it
// only if the frame's rule says that it is claimed. For generated code, it may be 0.
RW_ENVIRONMENT uint32_t rw_env_claimant(Walk *walk, uint64_t frame);
