"""Signals itself once it is warm, and goes on calling between Python and C."""

import os
import signal
import time


def label(number):
    return "%s-%d" % ("word" * (number % 3), number)


def work(start):
    seen = {label(number): number for number in range(start, start + 4)}
    return ",".join(sorted(seen, key=lambda word: word[::-1]))


signal.signal(signal.SIGUSR1, lambda *_: None)
for turn in range(10**6):
    if turn == 200:
        # The interpreter's unwind table is still being built.
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGUSR1)
    work(turn)
