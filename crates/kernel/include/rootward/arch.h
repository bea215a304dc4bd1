// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Selects the architecture, which `clang -target bpf` does not say: by libbpf's macro or the
// compiler's, or else by the kernel's headers on the include path.
#pragma once

#if defined(__TARGET_ARCH_arm64) || defined(__aarch64__)
#include "arch/aarch64/registers.h"
#elif defined(__TARGET_ARCH_x86) || defined(__x86_64__) || !__has_include(<asm/sve_context.h>)
#include "arch/x86_64/registers.h"
#else
#include "arch/aarch64/registers.h"
#endif
