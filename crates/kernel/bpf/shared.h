// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The settings and variables that every part uses, and reads of kernel memory.
#pragma once

#include "kernel.h"

#include "common.h"
#include "kernel_types.h"
#include "rootward.h"

const volatile Config rw_config SEC(".rodata.rootward") = {};
volatile State rw_state SEC(".data.rootward") = {};

extern void *bpf_rdonly_cast(const void *object, uint32_t type_id) __ksym __weak;

// bpf_rdonly_cast, which came after Linux 6.1, allows plain loads from any kernel address. They are
// ten times as fast as a helper call.
#define rw_direct_reads() (bpf_ksym_exists(bpf_rdonly_cast) && !rw_config.helper_reads)

// Reads a field of the `struct type` at a kernel address, as a plain number. A fault gives 0.
#define RW_READ(type, address, field)                                                              \
    ({                                                                                             \
        uint64_t value_, at_ = (address);                                                          \
        if (rw_direct_reads()) {                                                                   \
            volatile struct type *cast_ =                                                          \
                bpf_rdonly_cast((void *)at_, bpf_core_type_id_kernel(struct type));                \
            value_ = (uint64_t)cast_->field;                                                       \
        } else {                                                                                   \
            value_ = (uint64_t)BPF_CORE_READ((struct type *)at_, field);                           \
        }                                                                                          \
        rw_number(value_);                                                                         \
    })

RW_INLINE uint64_t rw_kernel_word(uint64_t address) { return RW_READ(timespec64, address, tv_sec); }
