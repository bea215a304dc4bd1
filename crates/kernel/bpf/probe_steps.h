// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Interprets the steps that fetch, filter and weigh a probe's hit: see probe_abi.rs.
#pragma once

#include "keys.h"
#include "targets.h"

struct rw_call_key {
    // The address space or the thread, and the probe.
    uint64_t owner;
    uint64_t call;
};

struct rw_call {
    uint64_t slots[KEPT_SLOTS];
};

struct rw_machine {
    uint64_t slots[SLOTS];
    uint64_t context;
    // The address whose page must be brought in before the program runs again, or 0.
    uint64_t absent;
    // The call that has ended, if its owner is not 0.
    struct rw_call_key key;
    uint32_t probe, may_retry;
};

// User space sizes and fills these.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, ProbeSite);
} rw_probe_sites SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, Step);
} rw_probe_steps SEC(".maps");

// The calls under way. One that is left by an exception or longjmp stays until it is evicted.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1);
    __type(key, struct rw_call_key);
    __type(value, struct rw_call);
} rw_probe_calls SEC(".maps");

#define RW_TALLY(field)                                                                            \
    do {                                                                                           \
        Tally *tally_ = rw_own_tally();                                                            \
        if (tally_)                                                                                \
            __sync_fetch_and_add(&tally_->field, 1);                                               \
    } while (0)

RW_INLINE void rw_note_unread(struct rw_machine *machine, uint64_t address) {
    if (address < rw_config.page_size)
        return;
    if (machine->may_retry)
        machine->absent = address;
    else
        RW_TALLY(unread_values);
}

// The text lies in a scratch slot, after room for its record's header.
RW_INLINE uint64_t rw_key_of_string(uint64_t *words, uint64_t length, bool is_shown) {
    uint64_t hash = STRING_FACTOR;
    __builtin_memset((uint8_t *)words + length, 0, sizeof(uint64_t));
#pragma nounroll
    for (uint64_t index = 0; index <= LONGEST_STRING / 8 && 8 * index < length; index++) {
        hash = (hash ^ words[index]) * STRING_FACTOR;
        hash ^= hash >> 32;
    }
    uint64_t key = rw_key_of(hash, 0), *seen = rw_seen_entry(key);
    if (!is_shown || !seen || *seen == key)
        return key;
    MemoryRecord *header = (MemoryRecord *)words - 1;
    *header = (MemoryRecord){.kind = RECORD_BYTES, .key = key};
    if (rw_send(header, sizeof(*header) + length, false))
        *seen = key;
    return key;
}

RW_FUNCTION uint64_t rw_read_string(uint64_t address, uint64_t most, uint32_t flags) {
    struct rw_scratch *scratch = rw_scratch_at(rootward__claim());
    if (!scratch)
        return STRING_UNREAD;
    uint64_t *words = scratch->kernel.frames, key = STRING_UNREAD;
    uint64_t size = ((most < LONGEST_STRING ? most : LONGEST_STRING) & LONGEST_STRING) + 1;
    RW_OPAQUE(size);
    size = (size - 1 & LONGEST_STRING) + 1;
    long read = flags & STRING_IN_KERNEL && rw_is_kernel_address(address)
                    ? bpf_probe_read_kernel_str(words, size, (void *)address)
                    : bpf_probe_read_user_str(words, size, (void *)address);
    if (read > 0)
        key = rw_key_of_string(words, read - 1 & LONGEST_STRING, flags & STRING_IS_SHOWN);
    rw_free_scratch(scratch);
    return key;
}

RW_INLINE uint64_t rw_magnitude(uint64_t value, bool is_signed) {
    return is_signed && (int64_t)value < 0 ? -value : value;
}

// BPF has no signed division before Linux 6.6. Dividing by 0 gives 0.
RW_INLINE uint64_t rw_quotient(uint64_t a, uint64_t b, bool is_signed) {
    uint64_t quotient = b ? rw_magnitude(a, is_signed) / rw_magnitude(b, is_signed) : 0;
    return is_signed && (int64_t)(a ^ b) < 0 ? -quotient : quotient;
}

RW_INLINE uint64_t rw_calculate(Operation operation, uint64_t a, uint64_t b, bool is_signed) {
    uint64_t flip = (uint64_t)is_signed << 63;
    switch (operation) {
    case OPERATION_GUESS_SIGN:
        return a >> 12 == 0xfffff ? (int32_t)a : a;
    case OPERATION_ADD:
        return a + b;
    case OPERATION_SUBTRACT:
        return a - b;
    case OPERATION_MULTIPLY:
        return a * b;
    case OPERATION_DIVIDE:
        return rw_quotient(a, b, is_signed);
    case OPERATION_REMAINDER:
        return a - rw_quotient(a, b, is_signed) * b;
    case OPERATION_AND:
        return a & b;
    case OPERATION_OR:
        return a | b;
    case OPERATION_XOR:
        return a ^ b;
    case OPERATION_SHIFT_LEFT:
        return a << (b & 63);
    case OPERATION_SHIFT_RIGHT:
        return is_signed ? (uint64_t)((int64_t)a >> (b & 63)) : a >> (b & 63);
    case OPERATION_EQUAL:
        return a == b;
    case OPERATION_UNEQUAL:
        return a != b;
    case OPERATION_LESS:
        return (a ^ flip) < (b ^ flip);
    case OPERATION_LESS_OR_EQUAL:
        return (a ^ flip) <= (b ^ flip);
    case OPERATION_GREATER:
        return (a ^ flip) > (b ^ flip);
    case OPERATION_GREATER_OR_EQUAL:
        return (a ^ flip) >= (b ^ flip);
    case OPERATION_BOTH:
        return a && b;
    case OPERATION_EITHER:
        return a || b;
    default:
        return b;
    }
}

RW_INLINE uint64_t rw_narrow(uint64_t value, const volatile Step *step) {
    uint32_t unused = step->unused_bits & 63;
    value <<= unused;
    return step->is_signed ? (uint64_t)((int64_t)value >> unused) : value >> unused;
}

// Rejects most hits without a call or a lookup. The verifier knows these steps, and drops the code
// of the operations that they do not use.
RW_FUNCTION int rw_run_prefilter(uint64_t context) {
    uint64_t slots[SLOTS] = {};
#pragma nounroll
    for (uint32_t index = 0; index < PREFILTER_STEPS; index++) {
        const volatile Step *step = &rw_config.prefilter[index];
        uint64_t a = slots[step->a % SLOTS];
        uint64_t b = step->b == SLOT_CONSTANT ? step->constant : slots[step->b % SLOTS];
        if (step->operation == OPERATION_REQUIRE)
            return a != 0;
        uint64_t result = step->operation == OPERATION_CONTEXT
                              ? rw_kernel_word(context + b)
                              : rw_calculate(step->operation, a, b, step->is_signed);
        slots[step->to % SLOTS] = rw_narrow(result, step);
    }
    return true;
}

RW_INLINE bool rw_may_count(uint64_t context) {
    return rw_in_target() && (!rw_config.prefilter[0].operation || rw_run_prefilter(context));
}

// Linux 6.1 takes a map's key and value only from the caller's own stack, so these copy them.
RW_INLINE struct rw_call *rw_find_call(const struct rw_machine *machine) {
    struct rw_call_key key = machine->key;
    return bpf_map_lookup_elem(&rw_probe_calls, &key);
}

RW_INLINE bool rw_drop_call(const struct rw_machine *machine) {
    struct rw_call_key key = machine->key;
    return !bpf_map_delete_elem(&rw_probe_calls, &key);
}

RW_FUNCTION int rw_store_call(const struct rw_machine *machine) {
    if (!machine)
        return 0;
    struct rw_call_key key = machine->key;
    struct rw_call call = *(const struct rw_call *)&machine->slots[SLOT_RETURN];
    return bpf_map_update_elem(&rw_probe_calls, &key, &call, BPF_ANY);
}

// A call in user code belongs to its address space, since a fiber may return on another thread.
RW_INLINE void rw_set_call_key(struct rw_machine *machine, bool is_in_user_code) {
    struct task_struct *task = bpf_get_current_task_btf();
    uint64_t owner = is_in_user_code ? rw_address_space(rw_number((uint64_t)task->mm)) : task->pid;
    machine->key = (struct rw_call_key){owner << 16 | machine->probe, machine->slots[SLOT_CALL]};
}

// Returns whether the program goes on.
RW_INLINE bool rw_follow_call(struct rw_machine *machine, Operation operation) {
    uint64_t *slots = machine->slots;
    bool goes_on = operation != OPERATION_END_CALL;
    if (operation == OPERATION_END_CALL) {
        const struct rw_call *call = rw_find_call(machine);
        // With another return address, it is a call that was left without returning.
        if (call && call->slots[0] == slots[SLOT_RETURN]) {
            *(struct rw_call *)&slots[SLOT_RETURN] = *call;
            slots[SLOT_TIME] = bpf_ktime_get_ns() - slots[SLOT_TIME];
            return true;
        }
    } else if (operation == OPERATION_BEGIN_CALL) {
        RW_TALLY(calls_begun);
        slots[SLOT_TIME] = bpf_ktime_get_ns();
        rw_store_call(machine);
    } else if (operation == OPERATION_BEGIN_ROUND) {
        rw_store_call(machine);
    } else if (operation == OPERATION_END_ROUND) {
        goes_on = !rw_drop_call(machine) && rw_state.has_all_probes;
    } else {
        rw_drop_call(machine);
    }
    machine->key.owner = 0;
    return goes_on;
}

// Returns the operation that ends the program, or OPERATION_COPY if it goes on.
RW_FUNCTION int rw_run_step(struct rw_machine *machine, uint32_t index) {
    const Step *step = bpf_map_lookup_elem(&rw_probe_steps, &index);
    if (!machine || !step)
        return OPERATION_STOP;
    uint64_t *slots = machine->slots, a = slots[step->a % SLOTS], result;
    uint64_t b = step->b == SLOT_CONSTANT ? step->constant : slots[step->b % SLOTS];
    Operation operation = step->operation;
    switch (operation) {
    case OPERATION_CONTEXT:
        result = rw_kernel_word(machine->context + b);
        break;
    case OPERATION_CONTEXT_ADDRESS:
        result = machine->context + b;
        break;
    case OPERATION_READ: {
        // Only the value's own bytes are read, since the next page may not be mapped.
        uint64_t word = 0;
        if (bpf_probe_read_user(&word, 8 - (step->unused_bits / 8 & 7), (void *)(a + b)))
            rw_note_unread(machine, a + b);
        result = word;
        break;
    }
    case OPERATION_STRING:
        result = rw_read_string(a, b, step->flags);
        if (result == STRING_UNREAD)
            rw_note_unread(machine, a);
        break;
    case OPERATION_PROCESS_ID:
    case OPERATION_THREAD_ID: {
        struct task_struct *task = bpf_get_current_task_btf();
        uint64_t own = rw_number((uint64_t)task->thread_pid);
        uint64_t leader = rw_number((uint64_t)task->group_leader->thread_pid);
        result = rw_number_in_our_namespace(operation == OPERATION_THREAD_ID ? own : leader);
        break;
    }
    case OPERATION_THREAD_NAME:
        result = rw_number((uint64_t)bpf_get_current_task_btf()->comm);
        break;
    case OPERATION_REQUIRE:
        return a ? OPERATION_COPY : OPERATION_STOP;
    case OPERATION_FORGET_CALL:
    case OPERATION_BEGIN_CALL:
    case OPERATION_END_CALL:
    case OPERATION_BEGIN_ROUND:
    case OPERATION_END_ROUND:
        rw_set_call_key(machine, b);
        return rw_follow_call(machine, operation) ? OPERATION_COPY : OPERATION_STOP;
    case OPERATION_COUNT:
        slots[SLOT_FREE] = b;
        return operation;
    case OPERATION_STOP:
    case OPERATION_HEAP_NOTE:
    case OPERATION_HEAP_ENTER:
    case OPERATION_HEAP_LEAVE:
        return operation;
    default:
        result = rw_calculate(operation, a, b, step->is_signed);
    }
    slots[step->to % SLOTS] = rw_narrow(result, step);
    return machine->absent ? OPERATION_STOP : OPERATION_COPY;
}
