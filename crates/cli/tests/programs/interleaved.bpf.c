// Counts the hits of a uprobe in which another thread changed the program's own variables. It makes
// no call of rootward_use_task_stack.
// build interleaved.o: clang -target bpf -O2 -g -Wall -Werror -c $SOURCE -o $OUTPUT \
// build interleaved.o:     -I "${SOURCE%/cli/*}/kernel/include" $KERNEL_HEADERS

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include <rootward.h>

// The kernel gives a stack of the CPU's own to a function that needs 64 bytes or more.
#define WORDS 12

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// By whether the variables were changed.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 2);
    __type(key, __u64);
    __type(value, __u64);
} hits SEC(".maps");

SEC("uprobe")
int on_hit(void *context) {
    volatile __u64 own[WORDS];
    for (int index = 0; index < WORDS; index++)
        own[index] = bpf_get_current_pid_tgid();
    rootward_user_stack_key();
    __u64 changed = 0, zero = 0;
    for (int index = 0; index < WORDS; index++)
        changed |= own[index] ^ bpf_get_current_pid_tgid();
    changed = changed != 0;
    bpf_map_update_elem(&hits, &changed, &zero, BPF_NOEXIST);
    __u64 *count = bpf_map_lookup_elem(&hits, &changed);
    if (count)
        __sync_fetch_and_add(count, 1);
    return 0;
}
