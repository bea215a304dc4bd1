"""Spins for a second in functions that are named after the milliseconds since the given time."""

import sys
import time

STEP_MS = 10
started_ns = int(sys.argv[1])
for until_ms in range(STEP_MS, 1000, STEP_MS):
    exec(f"def until_{until_ms}():\n"
         f"    while time.time_ns() < {started_ns + until_ms * 10**6}: pass\n"
         f"until_{until_ms}()", {"time": time})
