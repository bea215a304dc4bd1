"""A few seconds of work in Python, C and the kernel, for scripts/try. usage: app.py LIBRARY"""
import ctypes
import sys
import time

library = ctypes.CDLL(sys.argv[1])
block = ctypes.create_string_buffer(1 << 20)


def fetch() -> None:
    library.read_random(block, len(block))


def verify() -> int:
    return library.checksum(block, len(block))


def find_median() -> int:
    return library.median(block, len(block) // 16)


def handle_request() -> None:
    fetch()
    verify()
    find_median()


while time.process_time() < 3:
    handle_request()
