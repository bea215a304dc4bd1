"""Starts workloads, and the profilers that watch them."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from . import PROGRAMS, TARGET

Command = Sequence[str | Path]
ROOTWARD = Path(os.environ.get("ROOTWARD_BINARY", TARGET / "release/rootward")).resolve()
FIRST_PID_NAMESPACE = 0xEFFFFFFC
PATIENCE = 60
WITH_TRACEFS = ["unshare", "--mount", "sh", "-ec", """
[ -d /sys/kernel/tracing/events ] || mount -t tracefs tracefs /sys/kernel/tracing
exec "$@"
""", "sh"]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Checks that we can record, and works in a new folder with a cache of tables of its own."""
    if os.geteuid() != 0 or not ROOTWARD.is_file():
        sys.exit(f"this needs root and {ROOTWARD}: run it through scripts/bench")
    if os.stat("/proc/self/ns/pid").st_ino != FIRST_PID_NAMESPACE:
        sys.exit("run this outside a container: the peers' filters would match other processes")
    for name in ("SUDO_USER", "SUDO_UID", "SUDO_GID", "DEBUGINFOD_URLS"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ROOTWARD_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        yield Path(folder)


def build_both_ways(name: str, ending: str = ".c") -> tuple[Path, Path]:
    """A workload without frame pointers, and with them."""
    stem = Path(name).name
    plain, framed = Path(stem).resolve(), Path(f"{stem}-fp").resolve()
    source = PROGRAMS / (name + ending)
    for output, flag in ((plain, "-fomit-frame-pointer"), (framed, "-fno-omit-frame-pointer")):
        compiler = "gcc" if ending == ".c" else "g++"
        subprocess.run([compiler, "-O2", flag, "-o", output, source], check=True)
    return plain, framed


def build_go(name: str) -> Path:
    subprocess.run(["go", "build", "-o", name, PROGRAMS / f"{name}.go"], check=True,
                   env=os.environ | {"GOCACHE": str(Path("go-cache").resolve())})
    return Path(name).resolve()


@contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[str]]:
    """A process that ends with the block at the latest, as do its children."""
    with subprocess.Popen(command, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def read_line(process: subprocess.Popen[str]) -> str:
    is_ready = select.select([process.stdout], [], [], PATIENCE)[0]
    return (is_ready and process.stdout.readline().strip()) or sys.exit(
        f"{process.args[0]} did not answer"
    )


class Workload(NamedTuple):
    """A program that prints its process IDs, then works and answers once for each line it reads."""

    process: subprocess.Popen[str]
    pids: list[str]

    def work(self, seconds: float) -> str:
        return self.order(str(seconds))

    def order(self, line: str) -> str:
        print(line, file=self.process.stdin, flush=True)
        return read_line(self.process)


@contextmanager
def workload(program: Path, frames: int) -> Iterator[Workload]:
    command = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), program, str(frames)]
    with started(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Workload(process, read_line(process).split())


@contextmanager
def watching(command: Command, ready: str, log: Path, interrupts: bool = True) -> Iterator[int]:
    """Runs a profiler, from when it prints `ready` to a Ctrl-C after the block, or its own end."""
    with log.open("w") as output, started(command, stdout=output, stderr=output) as process:
        deadline = time.monotonic() + PATIENCE
        while ready not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{' '.join(map(str, command))} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield process.pid
        if interrupts:
            process.send_signal(signal.SIGINT)
        elif process.poll() is not None:
            sys.exit(f"{' '.join(map(str, command))} ended too soon")
        if process.wait(PATIENCE) != 0:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read_text()}")


@contextmanager
def recording(pids: Sequence[str], *options: str, force: str = "") -> Iterator[int]:
    forced = f"ROOTWARD_FORCE={force}"
    command = ["env", forced, ROOTWARD, "record", *options, "-p", ",".join(pids)]
    outputs = ["-o", "stacks.folded", "--summary", "summary.json"]
    with watching([*command, *outputs], "Ctrl-C stops", Path("rootward.log")) as pid:
        # Tables are published in the background.
        time.sleep(0.2)
        yield pid


def cpu_seconds(pid: int) -> float:
    """The clock's number is the one that clock_getcpuclockid gives."""
    return time.clock_gettime(~pid << 3 | 2)


def last_summary() -> dict[str, Any]:
    return json.loads(Path("summary.json").read_text())


def last_walked_share() -> float:
    """Costly stacks are walked less often, so the time per tick says little about a walk's."""
    summary = last_summary()
    return summary["overhead"]["walks"] / summary["events"]


def last_stacks() -> Iterator[tuple[str, int]]:
    for line in Path("stacks.folded").read_text().splitlines():
        stack, _, weight = line.rpartition(" ")
        yield stack, int(weight)


def is_whole(stack: str, depth: int) -> bool:
    """Whether a folded stack has its root, and all of the frames between main() and work()."""
    names = stack.split(";")
    return "_start" in names and sum(name.startswith("frame_") for name in names) == depth - 2
