// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rootward's BPF object. User space loads only the programs that a recording needs.

#include "events.h"
#include "probes.h"
#include "resume.h"
#include "follow.h"
#include "sleepers.h"

char rw_license[] SEC("license") = "Dual MIT/GPL";
