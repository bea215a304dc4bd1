// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How the walker and runtimes' steps read the current task's memory in BPF.
#pragma once

// bpf_probe_read_user, declared here so that steps need none of the kernel's headers.
#define rw_probe_read_user ((long (*)(void *, uint32_t, uint64_t))112)

RW_INLINE Ending rw_env_read(Walk *walk, void *into, uint32_t size, uint64_t address) {
    if (rw_likely(!rw_probe_read_user(into, size, address)))
        return ENDING_STEPPED;
    // Only a read's last word can cross into another page, so that word is the one to fault in.
    walk->absent = address + size - sizeof(uint64_t);
    return ENDING_PAGE_ABSENT;
}
