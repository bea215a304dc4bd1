"""The CPU time and memory that a process takes for itself, leaving out its children."""

import os
import re
import select
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from . import bpf, live

MAPPING = re.compile(r"anon_inode:(bpf-map|\[perf_event\])\nSize: +(\d+).*?\nRss: +(\d+)", re.S)


class Footprint(NamedTuple):
    cpu_seconds: float
    megabytes: float
    # On the monotonic clock.
    target_end: float
    end: float


def peak_rss(pid: int) -> int:
    """wait4's figure would include the children's peaks, and that of Python before the exec."""
    return 1024 * int(bpf.read_info(Path(f"/proc/{pid}/status")).get("VmHWM", "0").split()[0])


def kernel_memory(pid: int) -> tuple[int, int]:
    """The bytes in BPF maps and perf's rings, and how many of them RSS counts already."""
    mappings = MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text())
    rings = sum(1024 * int(size) for kind, size, _ in mappings if kind != "bpf-map")
    return bpf.map_bytes(pid) + rings, sum(1024 * int(resident) for _, _, resident in mappings)


def cpu_seconds_of_zombie(pid: int) -> float:
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    return live.cpu_seconds(pid)


def follow(process: subprocess.Popen[str], target: int | None = None) -> Footprint:
    """Waits for a process, and notes when its target ends.

    The peak of RSS and that of the kernel's memory are added, even if they come at different times.
    """
    awaited = [os.pidfd_open(pid) for pid in (target, process.pid) if pid]
    ends, rss, kernel = [], 0, (0, 0)
    for descriptor in awaited:
        # Once the target has ended, RSS rises quickly and the maps no longer grow.
        is_last = descriptor == awaited[-1]
        while not select.select([descriptor], [], [], 0.002 if is_last else 0.1)[0]:
            rss = max(rss, peak_rss(process.pid))
            if not is_last:
                with suppress(FileNotFoundError, ProcessLookupError):
                    kernel = max(kernel, kernel_memory(process.pid))
        ends.append(time.monotonic())
        os.close(descriptor)
    cpu_seconds = cpu_seconds_of_zombie(process.pid)
    process.wait()
    return Footprint(cpu_seconds, (rss + kernel[0] - kernel[1]) / 1e6, ends[0], ends[-1])
