"""Calls getppid from the end of a function whose table of lines is not in memory."""

import ctypes
import mmap
import os

from truth import tell

PAGE, MAP_FIXED = mmap.PAGESIZE, 0x10
libc = ctypes.CDLL(None)


def evict(table):
    """Puts a file with the same bytes, which nothing has touched yet, behind its inner pages."""
    start = (id(table) // PAGE + 2) * PAGE
    size = (len(table) // PAGE - 2) * PAGE
    file = os.memfd_create("table")
    os.write(file, ctypes.string_at(start, size))
    access = mmap.PROT_READ | mmap.PROT_WRITE
    libc.mmap(ctypes.c_void_p(start), size, access, mmap.MAP_SHARED | MAP_FIXED, file, 0)


exec("def long(step):\n" + "    x = step\n" * 4000 + "    step('absent')\n")
for step in (tell, lambda _: os.getppid()):
    long(step)
    evict(long.__code__.co_linetable)
