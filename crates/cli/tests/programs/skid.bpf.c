// Plays precise hardware on a program that is being single-stepped. Each STRIDE steps, it takes
// samples that name the instructions of 5 and 20 steps ago, one with the last step as a branch
// record, and one that names a caller in the kernel. With TRUTH, it takes plain stacks instead.
// build skid.o: flags="-target bpf -O2 -g -Wall -Werror $KERNEL_HEADERS"
// build skid.o: flags="$flags -I $(dirname "$SOURCE")/../../../kernel/include"
// build skid.o: clang $flags -DTRUTH=1 -c $SOURCE -o $OUTPUT.truth
// build skid.o: clang $flags -DTRUTH=0 -c $SOURCE -o $OUTPUT

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include <rootward.h>

#define STRIDE 23
#define SIGTRAP 5
#define IP_IN_REGISTERS (16 * 8)
// Of a sample's flags, adaptive PEBS may leave only this bit, and at the lowest precision none.
#define EXACT 8
#define PLAIN_FLAGS 2
#define SOME_KERNEL_SP 0xffff800000000000
#define MISPREDICTED 1
#define IN_KERNEL 255

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// By sample and skid.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1 << 15);
    __type(key, __u64);
    __type(value, __u64);
} keys SEC(".maps");

__u64 steps, recent[32];

static __always_inline __u64 sample(void *context, __u64 step, __u64 skid) {
    if (TRUTH)
        return rootward_user_stack_key();
    int slot = rootward__claim(), bytes = 0;
    struct rootward__sample *room = bpf_map_lookup_elem(&rootward__samples, &slot);
    if (room && !skid) {
        room->branches[0][0] = recent[(step - 1) & 31];
        room->branches[0][1] = recent[step & 31];
        room->branches[0][2] = MISPREDICTED;
        // Real buffers have empty entries.
        room->branches[1][0] = 0;
        bytes = 2 * sizeof(room->branches[0]);
    }
    __u64 ip = recent[(step - skid) & 31];
    __u64 flags = step % 3 == 0 ? PLAIN_FLAGS : step % 3 == 1 ? EXACT : 0;
    return rootward__finish_sample(context, slot, bytes, ip, flags, SOME_KERNEL_SP);
}

static __always_inline void note(void *context, __u64 step, __u64 skid) {
    step += TRUTH ? skid : 0;
    // The first trap is that of exec.
    if (step % STRIDE || step < 2 * STRIDE)
        return;
    __u64 name = step << 8 | skid, key = sample(context, step, skid);
    bpf_map_update_elem(&keys, &name, &key, BPF_ANY);
}

static __always_inline void note_in_kernel(void *context) {
    __u64 callers[8] = {}, name = IN_KERNEL;
    bpf_get_stack(context, callers, sizeof(callers), 0);
    __u64 key = TRUTH ? rootward_stack_key(context)
                      : rootward__finish_sample(context, rootward__claim(), 0, callers[7] - 1,
                                                EXACT, SOME_KERNEL_SP);
    bpf_map_update_elem(&keys, &name, &key, BPF_ANY);
}

SEC("raw_tp/signal_generate")
int on_signal(__u64 *arguments) {
    if (!rootward_is_target() || (int)arguments[0] != SIGTRAP)
        return 0;
    __u64 step = ++steps;
    long registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    bpf_probe_read_kernel(&recent[step & 31], 8, (void *)registers + IP_IN_REGISTERS);
    note(arguments, step, 0);
    note(arguments, step, 5);
    note(arguments, step, 20);
    if (step == STRIDE)
        note_in_kernel(arguments);
    return 0;
}
