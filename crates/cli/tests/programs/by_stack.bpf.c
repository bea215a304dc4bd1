// Counts the target's calls of read by stack, in a hook that may not sleep.
// build by-stack.o: headers=$(dirname "$SOURCE")/../../../kernel/include
// build by-stack.o: clang -target bpf -O2 -g -Wall -Werror -c $SOURCE -o $OUTPUT \
// build by-stack.o:     -I "$headers" $KERNEL_HEADERS

#include <asm/unistd.h>
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include <rootward.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u64);
    __type(value, __u64);
} calls SEC(".maps");

SEC("raw_tp/sys_enter")
int on_call(__u64 *arguments) {
    if (arguments[1] != __NR_read || !rootward_is_target())
        return 0;
    __u64 key = rootward_stack_key(arguments), zero = 0;
    bpf_map_update_elem(&calls, &key, &zero, BPF_NOEXIST);
    __u64 *count = bpf_map_lookup_elem(&calls, &key);
    if (count)
        __sync_fetch_and_add(count, 1);
    return 0;
}
