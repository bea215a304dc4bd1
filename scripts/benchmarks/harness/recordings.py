"""Whole recordings of real programs, by any profiler."""

import subprocess
import sys
import time
from pathlib import Path

from . import PROGRAMS, live
from .footprint import Footprint, follow

FREQUENCY = "999"
# Its cache of binaries goes to the scratch folder, and not to the user's home.
PERF = ["perf", "--buildid-dir", "/proc/self/cwd/build-ids"]


def workloads(seconds: float) -> dict[str, live.Command]:
    compile_once = ["g++", "-O2", "-c", "-o", "compiled.o", PROGRAMS / "compiled.cc"]
    # The first time warms the page cache.
    for _ in range(2):
        start = time.monotonic()
        subprocess.run(compile_once, check=True)
    count = max(1, round(seconds / (time.monotonic() - start)))
    return {
        "g++": ["sh", "-ec", f'for _ in $(seq {count}); do "$@"; done', "sh", *compile_once],
        "python3": ["/usr/bin/python3", PROGRAMS / "interpreted.py", str(seconds)],
    }


def run(profiler: live.Command, target: live.Command = ()) -> Footprint:
    log = Path("errors.log")
    announce = ["--", "sh", "-c", 'echo $$; exec "$@"', "sh", *target] if target else []
    with log.open("w") as errors, open("output.txt", "w") as text:
        output = subprocess.PIPE if target else text
        with live.started([*profiler, *announce], stdout=output, stderr=errors) as process:
            pid = process.stdout.readline() if target else ""
            footprint = follow(process, int(pid) if pid else None)
    if process.returncode != 0:
        sys.exit(f"{profiler[0]} failed:\n{log.read_text()}")
    return footprint
