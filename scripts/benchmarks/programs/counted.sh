#!/bin/sh
# In a guest: prints the nanoseconds in BPF before and after a workload spins under 32 frames,
# and then its stacks. usage: counted.sh ROOTWARD WORKLOAD
set -eu
cd /tmp
echo 1 >/proc/sys/kernel/bpf_stats_enabled
touch log
mkfifo orders answers
"$2" 32 <orders >answers &
exec 3>orders 4<answers
read -r workload <&4
"$1" record -F 999 -p "$workload" -o stacks.folded 2>log &
until grep -q 'Ctrl-C stops' log; do kill -0 $! && sleep 0.1; done

# The time of the profiler's programs for perf events.
time_in_bpf() {
    cat /proc/$!/fdinfo/* | awk '{ it[$1] = $2 }
        /^run_time_ns/ && it["prog_type:"] == 7 { time[it["prog_id:"]] = $2 }
        END { for (id in time) all += time[id]; print all + 0 }'
}

# Tables are published in the background.
sleep 0.5
time_in_bpf
echo 1 >&3
read -r _ <&4
time_in_bpf
kill $!
wait $!
cat stacks.folded
