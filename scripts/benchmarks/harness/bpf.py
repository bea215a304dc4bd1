"""What the kernel says of a process's BPF programs and maps."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SYS_BPF = {"x86_64": 321, "aarch64": 280}[os.uname().machine]
MAP_LOOKUP_ELEM, MAP_GET_FD_BY_ID, ENABLE_STATS = 1, 14, 32
STATS_RUN_TIME = 0
ARRAY_OF_MAPS = 12

Info = dict[str, str]
libc = ctypes.CDLL(None, use_errno=True)


def bpf(command: int, layout: str, *fields: int) -> int:
    attributes = struct.pack(layout, *fields)
    result = libc.syscall(SYS_BPF, command, attributes, len(attributes))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"bpf({command}): {os.strerror(ctypes.get_errno())}")
    return result


@contextmanager
def opened(command: int, argument: int) -> Iterator[int]:
    descriptor = bpf(command, "I", argument)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def timing_programs() -> Iterator[None]:
    """Unlike the sysctl, this ends with our process, however that ends."""
    with opened(ENABLE_STATS, STATS_RUN_TIME):
        yield


def read_info(path: Path) -> Info:
    lines = (line.partition(":") for line in path.read_text().splitlines())
    return {name: value.strip() for name, _, value in lines}


def held(pid: int, kind: str) -> dict[str, Info]:
    """By ID, the objects of a kind ("prog" or "map") that a process has descriptors for."""
    objects = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(FileNotFoundError):
            info = read_info(path)
            if f"{kind}_type" in info and f"{kind}_id" in info:
                objects[info[f"{kind}_id"]] = info
    return objects


def run_time_ns(pid: int) -> int:
    return sum(int(program["run_time_ns"]) for program in held(pid, "prog").values())


def inner_maps(outer: Info) -> Iterator[Info]:
    key, inner = ctypes.c_uint32(), ctypes.c_uint32()
    with opened(MAP_GET_FD_BY_ID, int(outer["map_id"])) as descriptor:
        for key.value in range(int(outer["max_entries"])):
            with suppress(FileNotFoundError):
                bpf(MAP_LOOKUP_ELEM, "IQQ", descriptor, *map(ctypes.addressof, (key, inner)))
                with opened(MAP_GET_FD_BY_ID, inner.value) as found:
                    yield read_info(Path(f"/proc/self/fdinfo/{found}"))


def map_bytes(pid: int) -> int:
    """Includes the maps that only an array of maps keeps alive."""
    maps = held(pid, "map")
    for outer in [info for info in maps.values() if int(info["map_type"]) == ARRAY_OF_MAPS]:
        maps.update((info["map_id"], info) for info in inner_maps(outer))
    return sum(int(info["memlock"]) for info in maps.values())


def microseconds_during(pid: int, work: Callable[[], object]) -> float:
    """The time in a process's programs. Its target must be asleep before and after the work."""
    before = run_time_ns(pid)
    work()
    return (run_time_ns(pid) - before) / 1e3
