// Counts a perf event's periods by stack.
// build samples.o: clang -target bpf -O2 -g -Wall -Werror -c $SOURCE -o $OUTPUT \
// build samples.o:     -I "$(dirname "$SOURCE")/../../../kernel/include" \
// build samples.o:     $KERNEL_HEADERS -D__${ARCH}__

#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>

#include <bpf/bpf_helpers.h>

#include <rootward.h>

char LICENSE[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, __u64);
    __type(value, __u64);
    __uint(max_entries, 8192);
} weights SEC(".maps");

SEC("perf_event")
int on_sample(struct bpf_perf_event_data *sample) {
    if (!rootward_is_target())
        return 0;
    __u64 key = rootward_stack_key(sample), period = sample->sample_period;
    __u64 *sum = bpf_map_lookup_elem(&weights, &key);
    if (sum)
        __sync_fetch_and_add(sum, period);
    else
        bpf_map_update_elem(&weights, &key, &period, BPF_NOEXIST);
    return 0;
}
