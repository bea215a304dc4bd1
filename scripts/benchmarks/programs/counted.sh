#!/bin/sh
# In a guest: prints the nanoseconds in BPF and the number of samples while a workload spins under
# 32 frames. usage: counted.sh ROOTWARD WORKLOAD
set -eu
cd /tmp
echo 1 >/proc/sys/kernel/bpf_stats_enabled
mkfifo orders answers
"$2" 32 <orders >answers &
exec 3>orders 4<answers
read -r workload <&4
"$1" record -F 999 -p "$workload" -o stacks.folded 2>log &
until grep -q 'Ctrl-C stops' log; do kill -0 $! && sleep 0.1; done

# The time and the runs of the profiler's sampling programs.
totals() {
    cat /proc/$!/fdinfo/* | awk '{ it[$1] = $2 }
        /^run_cnt/ && it["prog_type:"] == 7 { time[it["prog_id:"]] = it["run_time_ns:"]; runs[it["prog_id:"]] = $2 }
        END { for (id in time) { all += time[id]; count += runs[id] } print all, count }'
}

# The first spin meets cold caches of rules.
for seconds in 0.1 1; do
    echo $seconds >&3
    read -r _ <&4
    totals
done
kill $!
wait $!
cat stacks.folded
