"""Examples of the small formats, by the byte that chooses each in `targets/texts.rs`."""

from struct import pack

MAP = b"1000 20 JS:*f /a.js:1:2\r\n0x1010 0x10 int a.B.c(int)\n\n2000 ffffffffffffffff last"
KALLSYMS = b"""ffffffff81000000 T _stext
ffffffff81000000 T __ia32_sys_sync
ffffffff81000100 t run.cold
ffffffff81002000 T _etext
ffffffffc0000000 t ext4_read\t[ext4]
ffffffffc0000040 d table\t[ext4]
ffffffffc0100000 t bpf_prog_0123456789abcdef_main\t[bpf]
"""


def jitdump() -> bytes:
    def record(kind: int, body: bytes) -> bytes:
        return pack("<IIQ", kind, 16 + len(body), 15) + body

    return (pack("<6IQQ", 0x4a695444, 1, 40, 62, 0, 1, 0, 0)
            + record(0, pack("<5Q", 1, 0, 0x1000, 32, 7) + b"name\0\xc3")
            + record(1, pack("<6Q", 1, 0, 0x1000, 0x1010, 32, 7)))


def seeds() -> list[bytes]:
    examples = {
        b"J": [bytes([9, 0xff, 3, 200, 1, 0]).ljust(16, b"\0") + pack("<8I", 4, 1, 0, 0, 9, 4, 0, 0)
               + bytes([0xff, 0, 1, 5, 1, 2, 1]).ljust(48, b"\1")],
        b"N": [bytes([2, 40, 5, 0x81, 3, 9, 14, 0, 4, 4, 1, 20, 0, 0, 2, 37, 46, 6])],
        b"a": [b"https://me:password@[::1]:4318/a?key=12345678\na=Bearer%20secret-1,b=c\n"
               b"Sun, 06 Nov 1994 08:49:37 GMT\n\x0a\x06\x08\x01\x12\x02no"],
        b"b": [pack("<10Q", 72, 1 << 63, 1 << 63, 2, 0x1800, 0x3000, 0x51, 0x1010, 0x1100, 2)],
        b"c": [b"-0x10", b"EINVAL", b"nonzero"],
        b"d": [b"_ZN4shop5totalISt6vectorIiSaIiEEEElRKT_", b"_ZZNK1a3runEiENKUliE_clEi",
               b"_ZN12_GLOBAL__N_11fIJiLi3EEEEDTplfp_Li1EEDpT_", b"_RNvCs1234_7mycrate3foo",
               b"_ZN4core3ptr13drop_in_place17h0123456789abcdefE"],
        b"e": [b"cycles:ppu", b"cpu/mem-loads,ldlat=3,period=99/P", b"mem:0x40/8:rw:u", b"r1a8",
               b"L1-dcache-load-misses", b"cpu-clock/freq=9/", b"cpu/event=0xfc0,config1=2/k"],
        b"f": [b"/usr\n/usr/lib/a\n"],
        b"g": [b"base_GHCziBase_zdwzpzp_info", b"Main_Z3Tz3bbUZ2H_con_info", b"a+0x10.{thunk}"],
        b"i": [b"#!/usr/bin/env -S python3\n"],
        b"j": [jitdump()],
        b"k": [KALLSYMS],
        b"l": [MAP],
        b"m": [MAP],
        b"n": [b"JS:*f /a/b.js:1:2", b"Eval:~ node:fs:1", b"int a.B.c(int)",
               b"java\0-cp\0a\0-XX:+PreserveFramePointer\0Main\0JAVA_TOOL_OPTIONS='-Xint' @a"],
        b"o": [b"1000-2000 r-xp 00001000 fe:01 42      /bin/a b (deleted)"],
        b"p": [b'uprobe:libc:"a::b"', b"usdt:a:b:c", b"t:sched:fork", b"kprobe:f", b"uprob:a"],
        b"r": [pack("<I", kind).ljust(600, b"\0") for kind in (1, 2, 3, 6, 7, 16)]
        + [pack("<8Q", 32 << 48 | 5, 1, 1, 7, 32 << 48 | 6, 9, 1, 7)],
        b"s": [b'{"outcomes":{"delivered":3},"settled":["19700101T000000.000Z.otlp.gz"]}'],
        b"t": [b"1.5", b"2h 30m ago", b"2026-01-31T14:00:00Z", b"2026-01-31 14:00:00.5+01:30"],
        b"v": [b"-- BEGIN PROG LOAD LOG\n; a @ a.c:1\n1: exit\nbad\nprocessed 1\n"
               b"-- END PROG LOAD LOG"],
        b"w": [b'(int)retval < -ENOENT || str(arg0, arg1 & 0xf) == "a\\n"', b"!~args->fd % 07"],
        b"y": [b"\x80\x00\xd8\x04\x05\xe8\x43\x01\xf0\x02\x00\x01\x01\xf8\x02\x80"],
    }
    return [kind + each for kind, inputs in examples.items() for each in inputs]
