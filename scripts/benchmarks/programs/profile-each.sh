#!/bin/sh
# In a guest: profile-each.sh ROOTWARD SAMPLY NAME COMMAND [NAME COMMAND]...
# Profiles each command with each profiler, and prints a tar file of their stacks, in base64.
set -eu
rootward=$1 samply=$2
shift 2
echo 1 >/proc/sys/kernel/perf_event_paranoid
mkdir /var/tmp/stacks
cd /var/tmp/stacks
while [ $# -gt 0 ]; do
    "$rootward" record -q -e cpu-clock:u -F 199 --no-symbols -o - -- sh -c "$2" >"$1.rootward"
    for walk in fp dwarf dwarf,65528; do
        perf record -q -N -B -e cpu-clock:u -F 199 --call-graph $walk -o ../perf.data -- sh -c "$2"
        perf script --no-inline -F comm,ip,dso -i ../perf.data >"$1.$walk"
    done
    "$samply" record --save-only -r 199 -o "$1.json" -- sh -c "$2" >&2
    shift 2
done
tar -cz . | base64
