"""The peer for a sample's cost: bpf_get_stackid and a count, on a build with frame pointers."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from . import PROGRAMS, bpf, live


class Peer(NamedTuple):
    microseconds: float
    mean_frames: float


def build() -> None:
    headers = f"-I/usr/include/{os.uname().machine}-linux-gnu"
    clang = ["clang", "-target", "bpf", "-O2", "-g", headers, "-c"]
    subprocess.run([*clang, "-o", "stackid.o", PROGRAMS / "stackid.bpf.c"], check=True)
    subprocess.run(["gcc", "-O2", "-o", "stackid", PROGRAMS / "stackid.c", "-lbpf"], check=True)


def measure(program: Path, frequency: int, depth: int, seconds: float) -> Peer:
    log = Path("stackid.log")
    with live.workload(program, depth) as target:
        command = ["./stackid", "stackid.o", *target.pids, str(frequency)]
        with live.watching(command, "ready\n", log) as profiler:
            total = bpf.microseconds_during(profiler, lambda: target.work(seconds))
    lines = log.read_text().partition("ready\n")[2].splitlines()
    stacks = [(int(count), int(frames)) for frames, count in map(str.split, lines)]
    samples = sum(count for count, _ in stacks)
    return Peer(total / samples, sum(count * frames for count, frames in stacks) / samples)


def yardstick(frequency: int) -> float:
    """The microseconds that 32 frames take. It needs build(), and steady built both ways."""
    return measure(Path("steady-fp").resolve(), frequency, 32, 1).microseconds
