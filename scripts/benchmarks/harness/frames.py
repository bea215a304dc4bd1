"""What a profiler costs a program that works under a number of frames, as frames.py does."""

import re
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from . import bpf, live

FREQUENCY, FRAMES = "999", 30
SECONDS, WARM_UP = 1.5, 0.4

Profiler = Callable[[str], AbstractContextManager[int]]


class Cost(NamedTuple):
    percent: float
    slowdown_percent: float
    start_seconds: float
    samples_per_second: float
    bpf_microseconds: float


def rootward(pid: str) -> AbstractContextManager[int]:
    return live.recording([pid], "-F", FREQUENCY)


def measure(profiler: Profiler, command: list[str | Path]) -> Cost:
    with live.started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        target = live.Workload(process, [live.read_line(process)])
        alone = float(target.work(SECONDS / 2))
        with profiler(target.pids[0]) as pid:
            target.work(WARM_UP)
            start = live.cpu_seconds(pid)
            slowdown = 1 - float(target.work(SECONDS)) / alone
            busy, in_bpf = (live.cpu_seconds(pid) - start) / SECONDS, bpf.run_time_ns(pid)
    whole = (weight for stack, weight in live.last_stacks()
             if len(re.findall(r"frame_\d+ [(-]", stack)) == FRAMES - 2)
    samples = sum(whole)
    return Cost(100 * (slowdown + busy), 100 * slowdown, start, samples / (WARM_UP + SECONDS),
                in_bpf / 1e3 / live.last_summary()["overhead"]["walks"] if in_bpf else 0)
