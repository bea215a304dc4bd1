// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The parts of rootward.h and rootward_locator.h that are particular to x86-64.
#pragma once

// Registers, by DWARF number. Only these can be recovered in frames other than the leaf.
enum {
    ROOTWARD_RBX = 3,
    ROOTWARD_RBP = 6,
    ROOTWARD_RSP = 7,
    ROOTWARD_R12 = 12,
    ROOTWARD_R13 = 13,
    ROOTWARD_R14 = 14,
    ROOTWARD_R15 = 15,
    ROOTWARD_RIP = 16,
    ROOTWARD_FP = ROOTWARD_RBP,
    ROOTWARD_SP = ROOTWARD_RSP,
    ROOTWARD_PC = ROOTWARD_RIP,
};

// Which words of the kernel's pt_regs hold these.
#define ROOTWARD__SAMPLED_PC 16
#define ROOTWARD__SAMPLED_FLAGS 18
#define ROOTWARD__SAMPLED_SP 19
