"""As deep.c, in Python."""

import os
import sys
import time


def work() -> None:
    print(os.getpid(), flush=True)
    for _ in sys.stdin:
        start, total = time.monotonic(), 0
        for number in range(6_000_000):
            total = (total * 31 + number) & 0xFFFF
        print(time.monotonic() - start, flush=True)


def descend(depth: int) -> None:
    descend(depth - 1) if depth > 1 else work()


descend(int(sys.argv[1]))
