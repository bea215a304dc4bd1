"""Spends CPU time in known chains. Each argument is PART=SECONDS."""

import sys
import time
import zlib

from truth import tell

DATA = b"".join(b"%d " % (number * number % 9973) for number in range(3000))


def for_seconds(seconds):
    end = time.thread_time() + seconds
    return iter(lambda: time.thread_time() < end, False)


def squeeze(part):
    return tell(part) or zlib.compress(DATA, 9)


def produce():
    for _ in range(2):
        yield squeeze("sort")


class Sorter:
    def key(self, _):
        return sum(map(len, produce()))

    def run(self):
        return sorted(range(2), key=self.key)


def sort(seconds):
    for _ in for_seconds(seconds):
        Sorter().run()


def descend(depth, seconds):
    if depth:
        return descend(depth - 1, seconds)
    for _ in for_seconds(seconds):
        squeeze("deep")


def deep(seconds):
    # In 3.10 each call is three native frames too, and 900 can outlast the time that a hook has.
    descend(900 if sys.version_info >= (3, 11) else 450, seconds)


async def innermost():
    squeeze("thread")


async def outermost():
    await innermost()


def drive(seconds):
    for _ in for_seconds(seconds):
        next(outermost().__await__(), None)


def größe_λ():
    return count_down(1_000_000)


def count_down(left):
    while left: left -= 1 if left > 1 else tell("count") or 1


def threads(seconds):
    """One thread holds the GIL, while another compresses without it."""
    import threading
    other = threading.Thread(target=drive, args=[seconds])
    other.start()
    for _ in for_seconds(seconds):
        größe_λ()
    other.join()


def reuse(seconds):
    """Each function is freed before the next is made, and they do different work."""
    works = ["compress(DATA, 9)", "crc32(DATA * 200)"]
    for number, _ in enumerate(for_seconds(seconds)):
        work = works[number % 2]
        scope = {"zlib": zlib, "DATA": DATA}
        exec(f"def {work[:5]}_{number}(): zlib.{work}", scope)
        scope.pop(f"{work[:5]}_{number}")()


def snapshot(seconds):
    import ctypes
    import os

    @ctypes.CFUNCTYPE(None)
    def called_back():
        for _ in for_seconds(seconds):
            squeeze("snapshot")

    def call_out(_):
        return ctypes.CDLL(os.environ["ODD_CALL"]).odd_call(called_back)

    sorted([0], key=call_out)


def nested(seconds, name="inside", work="sum"):
    """Runs a function in a subinterpreter, which has a thread state of its own."""
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    module.run_string(interpreter, f"""import time
def {name}():
    end = time.thread_time() + {seconds}
    while time.thread_time() < end: {work}(range(10_000))
{name}.__code__ = {name}.__code__.replace(co_filename="<string>")
{name}()""")
    module.destroy(interpreter)


def successive(seconds):
    """Each subinterpreter's code lies where the last one's did, and has the same version."""
    for name, work in [("first", "sum"), ("other", "sorted")] * 8:
        nested(seconds, name, work)


for argument in sys.argv[1:]:
    part, _, seconds = argument.partition("=")
    globals()[part](float(seconds))
