// SPDX-License-Identifier: MIT OR Apache-2.0
// glibc's first version for this architecture.
#pragma once

#define OLDEST_GLIBC "GLIBC_2.2.5"
