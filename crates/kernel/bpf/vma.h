// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds an address's mapping in the process's own maple tree, without a lock.
#pragma once

#include "frames.h"
#include "shared.h"
#include "slots.h"
#include "task_registers.h"

// CO-RE does not relocate how a node is encoded, so user space tests this lookup before using it.
#define MAPLE_NODE_MASK 0xffull
#define MAPLE_LEAF 1
#define MAPLE_ALLOCATION_RANGE 3
#define MAPLE_ALLOCATION_PIVOTS 9
#define MAPLE_MOST_LEVELS 8

// The kernel sets this bit of a ctime when somebody reads it.
#define CTIME_QUERIED (1u << 31)

// Goes down one level. Returns the type of the node that it left, or 0 if that is no node.
RW_INLINE int rw_descend(struct rw_lookup *lookup, uint64_t address) {
    uint64_t node = lookup->entry & ~MAPLE_NODE_MASK, type = lookup->entry >> 3 & 15;
    if (!node || !type || type > MAPLE_ALLOCATION_RANGE)
        return 0;
    uint64_t count = type == MAPLE_ALLOCATION_RANGE ? MAPLE_ALLOCATION_PIVOTS : MAPLE_MOST_PIVOTS;
    if (!rw_direct_reads())
        bpf_probe_read_kernel(lookup->pivots, sizeof(lookup->pivots), (void *)node + 8);

    // A node is its parent, its pivots, then its slots. A pivot is its slot's last address.
    uint64_t slot = 0;
    for (; slot < count; slot++) {
        uint64_t pivot =
            rw_direct_reads() ? rw_kernel_word(node + 8 + 8 * slot) : lookup->pivots[slot];
        if (pivot >= address || !pivot)
            break;
        lookup->slot_start = pivot + 1;
    }
    lookup->entry = rw_kernel_word(node + 8 + 8 * count + 8 * slot);
    return type;
}

// Identifies a file. ctime reveals one that was overwritten in place. The inode's address separates
// btrfs subvolumes, whose files can match in every other field.
RW_INLINE uint64_t rw_file_key(uint64_t inode) {
    uint64_t seconds, nanoseconds;
    if (bpf_core_field_exists(struct inode, i_ctime_sec)) {
        seconds = RW_READ(inode, inode, i_ctime_sec);
        nanoseconds = RW_READ(inode, inode, i_ctime_nsec) & ~CTIME_QUERIED;
    } else if (bpf_core_field_exists(struct inode___private_times, __i_ctime)) {
        seconds = RW_READ(inode___private_times, inode, __i_ctime.tv_sec);
        nanoseconds = RW_READ(inode___private_times, inode, __i_ctime.tv_nsec);
    } else {
        seconds = RW_READ(inode___public_times, inode, i_ctime.tv_sec);
        nanoseconds = RW_READ(inode___public_times, inode, i_ctime.tv_nsec);
    }
    uint64_t key = rw_mix(rw_mix(0, inode), seconds << 30 ^ nanoseconds);
    key = rw_mix(key, RW_READ(inode, inode, i_ino) ^ RW_READ(inode, inode, i_generation) << 32);
    return rw_mix(key, RW_READ(inode, inode, i_size));
}

// Kernels without per-VMA locks update a mapping's bounds and offset separately, while they hold
// the file's i_mmap_rwsem for writing.
RW_INLINE bool rw_file_is_being_remapped(uint64_t file) {
    if (bpf_core_field_exists(struct vm_area_struct, vm_lock_seq))
        return false;
    uint64_t space = RW_READ(file, file, f_mapping);
    if (bpf_core_field_exists(struct rw_semaphore, count))
        return RW_READ(address_space, space, i_mmap_rwsem.count.counter) & 1;
    return RW_READ(address_space___realtime, space, i_mmap_rwsem.rwbase.readers.counter) ==
           RWBASE_WRITER_BIAS;
}

// During a split or merge, a VMA can show one mapping's start with another's offset. That is caught
// by comparing the start with its tree slot's, and by reading fields twice.
RW_INLINE Ending rw_read_vma(struct rw_lookup *lookup, uint64_t address) {
    Vma *vma = &lookup->vma;
    uint64_t area = lookup->entry, file = RW_READ(vm_area_struct, area, vm_file);
    vma->start = RW_READ(vm_area_struct, area, vm_start);
    vma->end = RW_READ(vm_area_struct, area, vm_end);
    vma->flags = RW_READ(vm_area_struct, area, vm_flags);
    vma->offset = 0;
    vma->inode = 0;
    uint64_t key = MAPPING_VDSO;
    if (file) {
        vma->offset = RW_READ(vm_area_struct, area, vm_pgoff) * rw_config.page_size;
        vma->inode = RW_READ(file, file, f_inode);
        key = rw_file_key(vma->inode);
        if (rw_file_is_being_remapped(file) ||
            vma->offset != RW_READ(vm_area_struct, area, vm_pgoff) * rw_config.page_size)
            return ENDING_MAPPING_UNREAD;
    } else if (vma->start != RW_READ(mm_struct, lookup->mm, context.vdso)) {
        key = rw_mix(rw_mix(0, area), rw_address_space(lookup->mm));
        key = rw_mix(rw_mix(key, vma->start), vma->end);
    }
    if (vma->start != lookup->slot_start || address >= vma->end ||
        vma->start != RW_READ(vm_area_struct, area, vm_start) ||
        file != RW_READ(vm_area_struct, area, vm_file) ||
        lookup->mm != RW_READ(vm_area_struct, area, vm_mm))
        return ENDING_MAPPING_UNREAD;
    vma->key = key;
    return ENDING_STEPPED;
}

RW_FUNCTION Ending rw_try_find_vma(struct rw_lookup *lookup, uint64_t address) {
    if (!lookup)
        return ENDING_MAPPING_UNREAD;
    lookup->vma.key = 0;
    lookup->entry = RW_READ(mm_struct, lookup->mm, mm_mt.ma_root);
    lookup->slot_start = 0;
#pragma nounroll
    for (int level = 0; level < MAPLE_MOST_LEVELS; level++) {
        int type = rw_descend(lookup, address);
        if (!type)
            break;
        if (type == MAPLE_LEAF)
            return lookup->entry ? rw_read_vma(lookup, address) : ENDING_OUTSIDE_CODE;
    }
    return ENDING_MAPPING_UNREAD;
}

// Sets lookup->vma to the mapping that holds `address` in lookup->mm.
RW_INLINE Ending rw_find_vma(struct rw_lookup *lookup, uint64_t address) {
    // Not a loop: clang may close one without a jump, which Linux 6.1 refuses.
    return rw_try_find_vma(lookup, address) ? rw_try_find_vma(lookup, address) : ENDING_STEPPED;
}
