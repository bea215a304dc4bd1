"""Programs, perf.data and lists of generated code, of any size."""

import random
import subprocess
from pathlib import Path
from struct import pack

BUILD_ID = bytes(range(20))
FUNCTION_BYTES = 32
# Where a program's functions start, in its file and in memory.
TEXT_OFFSET, TEXT = 0x1000, 0x401000
GENERATED = 0x10000000
SPINS = 300_000_000


def symbol(number: int) -> str:
    return f"_ZN7service12step_{number:07}Ev"


def write_program(path: Path, functions: int, has_cfi: bool = True, flags: str = "") -> None:
    """It calls each function once, and runs equally long whatever their number."""
    def framed(name: str, *body: str) -> list[str]:
        lines = [f".globl {name}", f".type {name}, @function", f"{name}:", ".cfi_startproc", *body,
                 ".cfi_endproc", f".size {name}, . - {name}", f".balign {FUNCTION_BYTES}"]
        return [line for line in lines if has_cfi or not line.startswith(".cfi")]

    lines = []
    for number in range(functions):
        lines += framed(symbol(number), "push %rbx", ".cfi_adjust_cfa_offset 8",
                        f"mov ${SPINS // functions}, %ebx", "1: dec %ebx", "jnz 1b", "pop %rbx",
                        ".cfi_adjust_cfa_offset -8", "ret")
    lines += framed("_start", ".cfi_undefined rip", "xor %ebp, %ebp", f"mov ${symbol(0)}, %ebx",
                    "1: call *%rbx", f"add ${FUNCTION_BYTES}, %ebx", "cmp $_start, %ebx", "jne 1b",
                    "xor %edi, %edi", "mov $60, %eax", "syscall")
    source = path.with_suffix(".s")
    source.write_text("\n".join(lines) + "\n")
    layout = f"-Wl,--build-id=0x{BUILD_ID.hex()},-Ttext={TEXT:#x},-z,noexecstack,-z,separate-code"
    subprocess.run(["gcc", "-static", "-nostdlib", layout, *flags.split(), "-o", path, source],
                   check=True)


def write_perf_data(path: Path, program: Path, functions: int, samples: int, depth: int) -> None:
    """As from a pipe. The leaves are the program's functions in turn, under seeded callers."""
    def record(kind: int, misc: int, body: bytes) -> bytes:
        return pack("<IHH", kind, misc, 8 + len(body)) + body

    chance = random.Random(1)
    places = [TEXT + 8 + number * FUNCTION_BYTES for number in range(functions)]
    # The clock, with the instruction, the task and the call chain.
    event = pack("<IIQQQ", 1, 112, 0, 1000, 0x23).ljust(112, b"\0")
    mapping = pack("<IIQQQI", 1, 1, TEXT, functions * FUNCTION_BYTES, TEXT_OFFSET, 20) + BUILD_ID
    with path.open("wb") as file:
        file.write(b"PERFILE2" + pack("<Q", 16) + record(64, 0, event))
        file.write(record(10, 0x4002, mapping + bytes(8) + bytes(program.resolve()) + b"\0"))
        for number in range(samples):
            chain = [places[number % functions], *chance.choices(places, k=depth - 1)]
            body = pack(f"<QIIQq{depth}Q", chain[0], 1, 1, depth + 1, -512, *chain)
            file.write(record(9, 2, body))


def write_listing(path: Path, functions: int) -> None:
    """A jitdump if the name ends in `.dump`, and else a perf map."""
    is_dump = path.suffix == ".dump"
    with path.open("wb") as file:
        if is_dump:
            file.write(pack("<6IQQ", 0x4a695444, 1, 40, 62, 0, 0, 0, 0))
        for number in range(functions):
            start, name = GENERATED + 64 * number, f"step_{number:07}".encode()
            body = pack("<5Q", 0, start, start, 64, number) + name + bytes(1 + 64)
            file.write(pack("<IIQ", 0, 16 + len(body), 0) + body if is_dump
                       else b"%x 40 %s\n" % (start, name))
