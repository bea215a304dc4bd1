"""Calls getppid until after its recorder has loaded more programs: late.py PID COUNT SECONDS.

The recorder had COUNT programs before this started, and takes at most SECONDS to switch to the new
ones. It prints how many calls it made. It imports only built-in modules.
"""

import posix
import sys
import time

calls = looks = 0


def programs(pid):
    count = 0
    for name in posix.listdir(f"/proc/{pid}/fd"):
        try:
            count += posix.readlink(f"/proc/{pid}/fd/{name}").endswith("bpf-prog")
        except OSError:
            pass
    return count


def call(times):
    global calls
    for _ in range(times):
        posix.getppid()
    calls += times


def afterwards():
    call(100)
    end = time.process_time() + 0.2
    while time.process_time() < end:
        sum(range(2000))


while looks < 5 and calls < 9000:
    call(3)
    time.sleep(0.005)
    # The recorder also opens each program for a moment, when it lists them to name their frames.
    looks = looks + 1 if programs(sys.argv[1]) > int(sys.argv[2]) else 0
settled = time.monotonic() + float(sys.argv[3])
while time.monotonic() < settled:
    call(20)
afterwards()
print(calls)
