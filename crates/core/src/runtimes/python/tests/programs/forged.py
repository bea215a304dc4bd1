"""Spins under forgeries of its own frames and code objects. The argument is seconds for each."""

import ctypes
import gc
import sys
import time

WILD = 0x5A5A5A5A5A58


def word(address):
    return ctypes.c_uint64.from_address(address)


def field(start, value):
    return next(word(at) for at in range(start, start + 256, 8) if word(at).value == value)


def inside(frame):
    """The interpreter's own frame, which follows the object's header and its f_back."""
    return word(id(frame) + 24).value


def spin(target, forged):
    true, target.value = target.value, forged
    end = time.thread_time() + float(sys.argv[1])
    while time.thread_time() < end:
        pass
    target.value = true


def under_nothing(frame):
    spin(ctypes.c_uint64(), 0)


def under_circle(frame):
    spin(field(inside(frame), inside(frame.f_back)), inside(sys._getframe()))


def under_wild_caller(frame):
    spin(field(inside(frame), inside(frame.f_back)), WILD)


def under_wild_code(frame):
    spin(field(inside(frame), id(frame.f_code)), WILD)


def under_endless_name(frame):
    spin(word(id(frame.f_code.co_qualname) + 16), 1 << 62)


def under_endless_lines(frame):
    spin(word(id(frame.f_code.co_linetable) + 16), (1 << 64) - 1)


def victim(forgery):
    forgery(sys._getframe())


gc.disable()
print("ready", flush=True)
sys.stdin.readline()
for name in [name for name in globals() if name.startswith("under_")]:
    victim(globals()[name])
print("done", flush=True)
sys.stdin.read()
