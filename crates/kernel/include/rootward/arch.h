// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Selects the architecture, which `clang -target bpf` does not say.
#pragma once

#include "arch/x86_64/registers.h"
