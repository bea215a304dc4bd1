// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The parts of rootward.h and rootward_locator.h that are particular to arm64.
#pragma once

// Registers, by DWARF number. Only these can be recovered in frames other than the leaf.
enum {
    ROOTWARD_X19 = 19,
    ROOTWARD_X20,
    ROOTWARD_X21,
    ROOTWARD_X22,
    ROOTWARD_X23,
    ROOTWARD_X24,
    ROOTWARD_X25,
    ROOTWARD_X27 = 27,
    ROOTWARD_X28,
    ROOTWARD_FP,
    ROOTWARD_SP = 31,
    ROOTWARD_PC,
};

// Which words of the kernel's pt_regs hold these.
#define ROOTWARD__SAMPLED_PC 32
#define ROOTWARD__SAMPLED_FLAGS 33
#define ROOTWARD__SAMPLED_SP 31
