"""ELF files of a few kilobytes, so that most changes strike something that is read."""

import lzma
import random
import re
import subprocess
from pathlib import Path
from struct import pack

PROGRAMS = Path(__file__).resolve().parent / "programs"
ROOT = PROGRAMS.parents[2]
TIGHT = ("-nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro,-z,noexecstack,"
         "-z,max-page-size=16,-z,common-page-size=16")
FIXED = "gcc -static -Wl,-Ttext-segment=0x10000"
LIBRARY = "-O2 -fPIC -shared -fno-exceptions"


def run(command: str, *files: Path | str) -> None:
    subprocess.run([*command.split(), *files], check=True)


def build(compiler: str, source: Path | str, objcopy: str = "") -> bytes:
    run(f"{compiler} {TIGHT} -o program", PROGRAMS / source)
    return changed(objcopy)


def changed(objcopy: str = "", **sections: bytes) -> bytes:
    """The last program, with more sections. In their names, `__` stands for a dot."""
    for name, content in sections.items():
        Path(name).write_bytes(content)
        objcopy += f" --add-section .{name.replace('__', '.')}={name}"
    run(f"objcopy {objcopy} program changed")
    return Path("changed").read_bytes()


def split_sections(file: str) -> dict[str, bytes]:
    names = set(re.findall(rb"\.(debug_\w+\.dwo|debug_cu_index)\0", Path(file).read_bytes()))
    sections = {}
    for name in sorted(name.decode() for name in names):
        run(f"llvm-objcopy --dump-section .{name}=section {file} copy")
        sections[name.replace(".", "__")] = Path("section").read_bytes()
    return sections


def with_dwarf() -> list[bytes]:
    compilers = ["g++ -gdwarf-4", "g++ -gdwarf-5", "g++ -gdwarf-5 -gdwarf64", "g++ -g -gz",
                 "clang++ -gdwarf-5 -ffunction-sections"]
    files = [build(f"{compiler} {LIBRARY}", "calls.cc") for compiler in compilers]
    for version in (4, 5):
        run(f"clang++ -O2 -fPIC -fno-exceptions -gdwarf-{version} -gsplit-dwarf -c -o program.o",
            "-fdebug-compilation-dir=/", PROGRAMS / "calls.cc")
        run(f"gcc -shared {TIGHT} -o program program.o")
        run("llvm-dwp program.dwo -o program.dwp")
        files += [changed(**split_sections(file)) for file in ("program.dwo", "program.dwp")]
    build_id = "ab" * 20
    run(f"g++ -g {LIBRARY} {TIGHT} -Wl,--build-id=0x{build_id} -o program", PROGRAMS / "calls.cc")
    return [*files, changed(gnu_debugaltlink=b"/program.shared\0" + bytes.fromhex(build_id))]


def stripped() -> bytes:
    packed = lzma.compress(build(f"g++ {LIBRARY} -fcf-protection", "calls.cc"), preset=0,
                           check=lzma.CHECK_NONE)
    return changed("--strip-all", gnu_debugdata=packed, gnu_debuglink=b"program.dwo\0" + bytes(4))


def seeds() -> dict[str, list[bytes]]:
    library, go = build(f"g++ {LIBRARY}", "calls.cc"), build(FIXED, "arch/x86_64/go.s")
    frames = build(f"{FIXED} -Wl,--eh-frame-hdr", "arch/x86_64/frames.s")
    no_sections = frames[:60] + bytes(4) + frames[64:]
    no_cfi = f"{LIBRARY} -fno-asynchronous-unwind-tables"
    code = [build(f"g++ {no_cfi}", "calls.cc"), build(f"clang++ {no_cfi} -O0", "calls.cc"),
            build(FIXED, ROOT / "crates/unwind/tests/programs/arch/x86_64/odd_frames.s"),
            library, frames, go]
    # Each file is there for its branches, for a deep stack, and for a mixed one.
    walks = [file + bytes([way]) + random.Random(way).randbytes(1023)
             for file in code for way in range(3)]
    rule = pack("<4BiHh6h", 1, 0, 7, 0, 8, 0, -8, *[32767] * 6)
    cached = pack("<9I", 1, 2, 3, 0, 2, 3, 0, 1 << 24 | 1, 1 << 28) + rule + bytes(24)
    debug_frame = build(f"g++ -g1 {no_cfi}", "calls.cc")

    run("clang -target bpf -O2 -g -ffreestanding -c -o locator.o",
        f"-I{ROOT}/crates/kernel/include", ROOT / "examples/linked-vm/locator.c")
    run("llvm-strip --strip-debug locator.o")
    pythons = [build(f"gcc {LIBRARY} -DMINOR={minor}", "python.c") for minor in (10, 12, 14)]
    return {
        "tables": [library, debug_frame, frames, no_sections, go, cached],
        "walks": walks,
        "symbols": [*with_dwarf(), stripped(), go, no_sections,
                    build(f"gcc {LIBRARY}",
                          ROOT / "crates/symbols/tests/names/arch/x86_64/labels.s")],
        "runtimes": [library, frames, go, build(FIXED, "arch/x86_64/ghc.s"),
                     Path("locator.o").read_bytes(),
                     build(f"g++ {LIBRARY} -ftls-model=initial-exec -Wl,-rpath,$ORIGIN/lib,"
                           "--no-as-needed -lc", "calls.cc"),
                     *pythons, *(random.Random(seed).randbytes(2050) for seed in range(4))],
    }
