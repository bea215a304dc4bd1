// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Branch history. This is a separate object, linked with the library like a user's program, so
// other modes do not load it.
//
// Probes on branch instructions send every hit, and user space follows the calls. With branch
// records in hardware, only returns are hooked.

#include "kernel.h"

#include "branch_registers.h"
#include "branch_types.h"
#include "rootward.h"

#define INLINE static inline __attribute__((always_inline))
#define MOST_CPUS 1024
// Where Go's g keeps the top of its stack.
#define GO_STACK_TOP 8

char rw_license[] SEC("license") = "Dual MIT/GPL";

extern __u64 rootward__frame_at(__u64 address);

const volatile BranchConfig rw_branch_config SEC(".rodata.branches") = {};
volatile BranchState rw_branch_state SEC(".data.branches") = {};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, BranchSite);
} rw_sites SEC(".maps");

// Sites' numbers by their file offsets, for probes that have no cookies.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, uint64_t);
    __type(value, uint32_t);
} rw_site_numbers SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 16 << 20);
} rw_hits SEC(".maps");

// A global array, since the branches in a map lookup would push out branch records.
struct rw_cpu_branches {
    uint64_t turn;
    struct rootward_branches branches;
} rw_cpu_branches[MOST_CPUS];

_Static_assert(sizeof(((BranchSnapshot *)0)->entries) + 8 == sizeof(struct rootward_branches), "");

struct task_struct___with_stack {
    void *stack;
} __attribute__((preserve_access_index));

// While a uprobe's program runs, `utask->vaddr` leads to that probe (see uprobe_dispatcher()).
INLINE uint32_t rw_site_number(struct pt_regs *regs) {
    uint64_t cookie = bpf_get_attach_cookie(regs);
    if (cookie != SITE_BY_OFFSET)
        return cookie;
    struct uprobe_dispatch_data *hit = (void *)bpf_get_current_task_btf()->utask->vaddr;
    uint64_t offset = BPF_CORE_READ(hit, tu, offset);
    const uint32_t *number = bpf_map_lookup_elem(&rw_site_numbers, &offset);
    return number ? *number : AFTER_RETURN;
}

INLINE bool rw_is_wanted(uint64_t value) {
    const volatile WantedValues *wanted = &rw_branch_config.wanted;
    value &= wanted->mask;
    return value - wanted->first[0] <= wanted->more[0] ||
           value - wanted->first[1] <= wanted->more[1];
}

INLINE bool rw_count_hit(void) {
    __sync_fetch_and_add(&rw_branch_state.hits, 1);
    return rw_branch_state.is_on && rootward_is_target();
}

INLINE int rw_count_loss(void) {
    __sync_fetch_and_add(&rw_branch_state.lost, 1);
    __sync_fetch_and_add(&rw_branch_state.breaks, 1);
    return 0;
}

// The target is about to read the same word, so faulting its page in changes nothing.
INLINE uint64_t rw_read_word(uint64_t address, bool in_kernel) {
    uint64_t word = 0;
    if (in_kernel)
        bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
    else if (bpf_probe_read_user(&word, sizeof(word), (void *)address))
        bpf_copy_from_user(&word, sizeof(word), (void *)address);
    return word;
}

// The word of `regs` at an index, or 0 if there is no such word.
INLINE uint64_t rw_register_at(struct pt_regs *regs, uint64_t index) {
    uint64_t address = rw_number((uint64_t)regs) + 8 * index;
    return index < REGISTER_WORDS ? rw_read_word(address, true) : 0;
}

INLINE uint64_t rw_operand(struct pt_regs *regs, const BranchSite *site) {
    uint64_t base = site->base == LOAD_BIAS ? rw_hit_pc(regs) - site->address
                                            : rw_register_at(regs, site->base);
    return site->displacement + base + rw_register_at(regs, site->index) * site->scale;
}

// An interrupt keeps the interrupted task as `current`, but runs on another stack.
INLINE bool rw_is_on_task_stack(uint64_t sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    uint64_t bottom = (uint64_t)BPF_CORE_READ((struct task_struct___with_stack *)task, stack);
    return sp >= bottom && sp <= (uint64_t)bpf_task_pt_regs(task);
}

INLINE void rw_describe_hit(BranchHit *hit, struct pt_regs *regs, bool in_kernel) {
    hit->flags = rw_hit_flags(regs);
    hit->strand = bpf_get_current_pid_tgid();
    hit->breaks = rw_branch_state.breaks;
    hit->sp = rw_hit_sp(regs);
    hit->value = rw_hit_value(regs);
    uint64_t top = 0;
    if (in_kernel && !rw_is_on_task_stack(rw_hit_sp(regs)))
        hit->strand = ~(uint64_t)bpf_get_smp_processor_id();
    if (!in_kernel && rw_branch_config.follows_goroutines &&
        !bpf_probe_read_user(&top, sizeof(top), (void *)rw_hit_goroutine(regs) + GO_STACK_TOP)) {
        hit->strand = hit->strand >> 32 << 42 ^ rw_hit_goroutine(regs);
        hit->sp -= top;
    }
}

INLINE int rw_on_site(struct pt_regs *regs, bool in_kernel) {
    if (!rw_count_hit())
        return 0;
    uint32_t index = rw_site_number(regs), flags = SITE_RETURN;
    uint64_t bias = 0, target = 0, frame = 0, stack = 0;
    const BranchSite *site = bpf_map_lookup_elem(&rw_sites, &index);
    if (site) {
        flags = site->flags;
        bias = in_kernel ? 0 : rw_hit_pc(regs) - site->address;
        if (flags & SITE_INDIRECT)
            target = rw_operand(regs, site);
        if (flags & SITE_IN_MEMORY)
            target = rw_read_word(target, in_kernel);
        if (target - bias - site->part_start < site->part_size)
            flags &= ~SITE_EXIT;
        else if (target && !in_kernel)
            frame = rootward__frame_at(target);
        if (target)
            target -= bias;
    }

    BranchHit hit = {.site = index, .target = target, .target_frame = frame};
    if (flags & SITE_EXIT || (flags & SITE_RETURN && rw_is_wanted(rw_hit_value(regs))))
        stack = in_kernel ? rootward_stack_key(regs) : rootward_user_stack_key_sleepable();
    hit.stack = stack;
    hit.tested = site ? rw_register_at(regs, site->tested) : 0;
    rw_describe_hit(&hit, regs, in_kernel);
    return bpf_ringbuf_output(&rw_hits, &hit, sizeof(hit), BPF_RB_NO_WAKEUP) ? rw_count_loss() : 0;
}

SEC("?uprobe.s")
int rw_user_branch(struct pt_regs *regs) { return rw_on_site(regs, false); }

SEC("?kprobe")
int rw_kernel_branch(struct pt_regs *regs) { return rw_on_site(regs, true); }

// Each branch before the snapshot pushes out one of the traced function's, so nothing is tested
// first. `turn` lets the caller detect that another task has since overwritten the buffer.
INLINE struct rw_cpu_branches *rw_snapshot_at_once(uint64_t *turn) {
    struct rw_cpu_branches *own = &rw_cpu_branches[bpf_get_smp_processor_id() & (MOST_CPUS - 1)];
    *turn = ++*(volatile uint64_t *)&own->turn;
    rootward_branch_snapshot(&own->branches);
    return own;
}

// Gives a record that must be submitted, or counts a loss.
INLINE BranchSnapshot *rw_keep_snapshot(struct rw_cpu_branches *own, uint64_t turn) {
    BranchSnapshot *kept = bpf_ringbuf_reserve(&rw_hits, sizeof(*kept), 0);
    if (kept) {
        bpf_probe_read_kernel(&kept->size, sizeof(own->branches), &own->branches);
        kept->hit = (BranchHit){.site = AFTER_RETURN};
        kept->bias = 0;
        if (*(volatile uint64_t *)&own->turn == turn)
            return kept;
        bpf_ringbuf_discard(kept, BPF_RB_NO_WAKEUP);
    }
    rw_count_loss();
    return NULL;
}

static long rw_frame_entry(uint64_t index, BranchSnapshot **context) {
    BranchSnapshot *kept = *context;
    index &= SNAPSHOT_ENTRIES - 1;
    const uint64_t *entry = (uint64_t *)kept->entries[index];
    kept->frames[index][0] = rootward__frame_at(entry[0]);
    kept->frames[index][1] = rootward__frame_at(entry[1]);
    return 0;
}

SEC("?uprobe.s")
int rw_user_snapshot(struct pt_regs *regs) {
    uint64_t turn;
    struct rw_cpu_branches *own = rw_snapshot_at_once(&turn);
    uint32_t index = rw_site_number(regs);
    const BranchSite *site = bpf_map_lookup_elem(&rw_sites, &index);
    if (!rw_count_hit() || !site)
        return 0;
    __sync_fetch_and_add(&rw_branch_state.returns, 1);
    if (!(site->flags & SITE_EXIT) && !rw_is_wanted(rw_hit_value(regs)))
        return 0;
    BranchSnapshot *kept = rw_keep_snapshot(own, turn), *framed = kept;
    if (!kept)
        return 0;
    kept->bias = rw_hit_pc(regs) - site->address;
    kept->hit.site = index;
    rw_describe_hit(&kept->hit, regs, false);
    if (kept->size > 0)
        bpf_loop((uint64_t)kept->size / sizeof(kept->entries[0]), rw_frame_entry, &framed, 0);
    // Not the sleepable walk: the ring's reader cannot get past this record until it is submitted.
    kept->hit.stack = rootward_user_stack_key();
    bpf_ringbuf_submit(kept, BPF_RB_NO_WAKEUP);
    return 0;
}

SEC("?fexit")
int rw_kernel_snapshot(void *context) {
    uint64_t turn;
    struct rw_cpu_branches *own = rw_snapshot_at_once(&turn);
    __u64 value = 0;
    if (!rw_branch_state.is_on || !rootward_is_target())
        return 0;
    __sync_fetch_and_add(&rw_branch_state.returns, 1);
    bpf_get_func_ret(context, &value);
    BranchSnapshot *kept = rw_is_wanted(value) ? rw_keep_snapshot(own, turn) : NULL;
    if (!kept)
        return 0;
    __sync_fetch_and_add(&rw_branch_state.hits, 1);
    kept->hit.value = value;
    kept->hit.stack = rootward_stack_key(context);
    bpf_ringbuf_submit(kept, BPF_RB_NO_WAKEUP);
    return 0;
}
