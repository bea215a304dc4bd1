// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends a stack's bytes to user space, which finishes the walks that BPF has no rules for.
#pragma once

#include "current.h"
#include "records.h"

#define RW_ROOT_MARKS 32
// The least room that the kernel leaves for the main thread's stack.
#define RW_STACK_GAP (128 << 20)
// Where mappings cannot be looked up, no thread's own stack is taken to be larger.
#define RW_LARGEST_STACK (1ull << 30)
// The cost charged for each page of a snapshot. It doubles with each eighth of the buffer in use.
#define RW_PAGE_SURCHARGE_NS 5000

struct rw_block_record {
    MemoryRecord record;
    uint8_t bytes[BLOCK_SIZE];
};

// Snapshots may fill three quarters of the ring. The rest is kept for finished stacks.
RW_INLINE bool rw_snapshot_fits(void) { return rw_sixteenths_of_ring_used() < 12; }

// Returns whether there was room. An absent page is left out.
RW_FUNCTION int rw_send_block(uint64_t key, uint64_t address) {
    // A discarded record takes room in the ring too, so look before reserving one.
    uint8_t byte;
    if (bpf_probe_read_user(&byte, sizeof(byte), (void *)address))
        return true;
    struct rw_block_record *page =
        rw_snapshot_fits() ? bpf_ringbuf_reserve(&rw_records, sizeof(*page), 0) : NULL;
    if (!page)
        return false;
    page->record = (MemoryRecord){.kind = RECORD_MEMORY, .key = key, .address = address};
    if (bpf_probe_read_user(page->bytes, BLOCK_SIZE, (void *)address))
        bpf_ringbuf_discard(page, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(page, BPF_RB_NO_WAKEUP);
    return true;
}

// Sends the return addresses that uretprobes have replaced.
RW_FUNCTION int rw_send_taken_returns(uint64_t key, uint64_t trampoline) {
    struct {
        MemoryRecord record;
        TakenReturn taken;
    } sent = {.record = {.kind = RECORD_MEMORY, .key = key}, .taken.trampoline = trampoline};
    uint64_t instance = rw_return_probes();
    for (int depth = 0; depth < RW_MOST_RETURN_PROBES && instance; depth++) {
        sent.record.address = RW_READ(return_instance, instance, stack);
        sent.taken.address = RW_READ(return_instance, instance, orig_ret_vaddr);
        bpf_ringbuf_output(&rw_records, &sent, sizeof(sent), BPF_RB_NO_WAKEUP);
        instance = RW_READ(return_instance, instance, next);
    }
    return 0;
}

// Reads a saved register now, since it may lie below the snapshot that user space gets.
RW_FUNCTION int rw_load_saved_register(Walk *walk, uint64_t number) {
    uint64_t value = 0;
    if (!walk || number >= REGISTER_COUNT || rw_register(walk, &value, number))
        return 0;
    walk->cursor.registers[number] = value;
    walk->cursor.in_memory &= ~RW_BIT(number);
    return 0;
}

RW_INLINE void rw_load_saved_registers(Walk *walk) {
    for (uint64_t number = 0; number < REGISTER_PC; number++)
        rw_load_saved_register(walk, number);
}

RW_INLINE uint64_t rw_stack_end(struct rw_lookup *lookup, uint64_t sp) {
    uint64_t end = sp + (SNAPSHOT_BLOCKS - 1) * BLOCK_SIZE;
    uint64_t first_frame = RW_READ(mm_struct, lookup->mm, start_stack);
    if (sp <= first_frame && first_frame < end)
        return first_frame + 8;
    if (!rw_state.snapshots_only && !rw_find_vma(lookup, sp) && lookup->vma.end < end)
        return lookup->vma.end;
    // glibc and musl put a thread's control block at the top of its stack.
    uint64_t thread_pointer = rw_thread_pointer(bpf_get_current_task_btf());
    return rw_state.snapshots_only && sp < thread_pointer && thread_pointer < end ? thread_pointer
                                                                                  : end;
}

// Whether `sp` is in the stack that ends at `top`. The last RW_ROOT_MARKS bytes do not count, since
// a zero or fake return address there may mark the thread's root.
RW_INLINE bool rw_leads_up_to(struct rw_lookup *lookup, uint64_t sp, uint64_t top) {
    if (sp + RW_ROOT_MARKS > top)
        return false;
    if (rw_state.snapshots_only)
        return top - sp < RW_LARGEST_STACK;
    return rw_find_vma(lookup, sp) || top < lookup->vma.end;
}

// Whether `sp` is outside the stack that the thread began on. The main thread's stack holds its
// arguments, and any other thread's lies below its thread pointer. A forked child has the stack of
// the thread that forked.
RW_INLINE bool rw_is_on_fiber(struct rw_lookup *lookup, struct task_struct *task, uint64_t sp) {
    uint64_t top = RW_READ(mm_struct, lookup->mm, start_stack);
    // Go by distance, since mlock can split the main stack's mapping. No other is this near.
    if (top - sp < RW_STACK_GAP)
        return top - sp < RW_ROOT_MARKS;
    if (task->pid != task->tgid || task->flags & PF_FORKNOEXEC)
        top = rw_thread_pointer(task);
    return !rw_leads_up_to(lookup, sp, top);
}

// Whether a snapshot would hold all that is left of the walk.
RW_FUNCTION int rw_rest_fits_snapshot(struct rw_scratch *scratch) {
    if (!scratch || scratch->walk.cursor.runtime.met)
        return false;
    uint64_t sp = scratch->walk.cursor.registers[REGISTER_SP];
    return rw_stack_end(&scratch->lookup, sp) - sp < (SNAPSHOT_BLOCKS - 1) * BLOCK_SIZE;
}

static long rw_send_next_block(uint32_t index, struct rw_scratch **context) {
    struct rw_scratch *scratch = *context;
    if (!scratch->blocks_left || !rw_send_block(scratch->record.key, scratch->next_block))
        return 1;
    scratch->next_block += BLOCK_SIZE;
    scratch->blocks_left--;
    scratch->walk.steps++;
    return 0;
}

// Sends the blocks that hold a range, or with a size of 0 the stack from `start` up. Returns the
// address after the last that there was room for.
RW_FUNCTION uint64_t rw_send_range(struct rw_scratch *scratch, uint64_t start, uint64_t size) {
    if (!scratch)
        return 0;
    uint64_t end = size ? start + size : rw_stack_end(&scratch->lookup, start);
    scratch->next_block = (start - (size ? 0 : RED_ZONE)) & -(uint64_t)BLOCK_SIZE;
    uint64_t blocks = (end - scratch->next_block + BLOCK_SIZE - 1) / BLOCK_SIZE;
    struct rw_scratch *context = scratch;
    bpf_loop(blocks < SNAPSHOT_BLOCKS ? blocks : SNAPSHOT_BLOCKS, rw_send_next_block, &context, 0);
    return scratch->next_block;
}

// Snapshots pile up while unwind tables are being built. The fuller the ring or user space's
// backlog, the more a snapshot is charged. Fewer ticks are then walked, each with more weight, so
// that none is dropped.
RW_FUNCTION int rw_charge_for_room(uint64_t pages) {
    uint64_t ring = rw_sixteenths_of_ring_used(), backlog = rw_state.sixteenths_of_backlog;
    uint64_t used = ring > backlog ? ring : backlog;
    struct rw_pace *pace = rw_own_pace();
    if (pace && used && used <= 16 && rw_config.tick_allowance_ns)
        pace->unbilled_ns += pages * RW_PAGE_SURCHARGE_NS << used / 2;
    return 0;
}

// Completes a cursor that is about to leave its hook, for user space or to be parked.
RW_INLINE void rw_complete_cursor(Cursor *cursor, struct rw_lookup *lookup,
                                  struct task_struct *task) {
    rw_note_thread(cursor, task);
    cursor->is_on_fiber = rw_is_on_fiber(lookup, task, cursor->registers[REGISTER_SP]);
}

RW_FUNCTION int rw_describe_snapshot(struct rw_scratch *scratch) {
    if (!scratch)
        return 0;
    Cursor *cursor = &scratch->walk.cursor;
    rw_load_saved_registers(&scratch->walk);
    rw_complete_cursor(cursor, &scratch->lookup, bpf_get_current_task_btf());
    scratch->lookup.vma.key = 0;
    if (!rw_state.snapshots_only)
        rw_find_vma(&scratch->lookup,
                    cursor->registers[REGISTER_PC] - 1 + (cursor->flags & CURSOR_AT_INSTRUCTION));
    scratch->record.vma = scratch->lookup.vma;
    return 0;
}

// Sends the stack above the cursor and the ranges that runtimes have asked for, and notes in the
// record what was sent. It is inlined to save a nested call.
RW_INLINE void rw_send_stack(struct rw_scratch *scratch) {
    Walk *walk = &scratch->walk;
    UserRecord *record = &scratch->record;
    rw_describe_snapshot(scratch);
    scratch->blocks_left = SNAPSHOT_BLOCKS;
    // Runtimes go first, since a stack on the heap seems to have no end and would take every block.
    volatile uint64_t *count = &walk->room.captured_count;
#pragma nounroll
    for (uint64_t index = 0; walk->snapshot_key && index < CAPTURED_RANGES && index < *count;
         index++)
        rw_send_range(scratch, walk->room.captured[index].start, walk->room.captured[index].size);
    uint64_t sp = walk->cursor.registers[REGISTER_SP];
    record->stack_start = (sp - RED_ZONE) & -(uint64_t)BLOCK_SIZE;
    record->stack_end = rw_send_range(scratch, sp, 0);
    if (walk->trampoline)
        rw_send_taken_returns(record->key, walk->trampoline);
    rw_charge_for_room(SNAPSHOT_BLOCKS - scratch->blocks_left);
}
