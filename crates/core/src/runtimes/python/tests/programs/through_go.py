"""Calls Go, which calls back into Python: through_go.py LIBRARY."""

import ctypes
import sys
import time
import zlib

from truth import tell

DATA = bytes(range(256)) * 64


def inside():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        tell("inside") or zlib.compress(DATA, 9)


def outside(library):
    # The library's table is built meanwhile.
    time.sleep(0.2)
    library.Relay(ctypes.CFUNCTYPE(None)(inside))


outside(ctypes.CDLL(sys.argv[1]))
