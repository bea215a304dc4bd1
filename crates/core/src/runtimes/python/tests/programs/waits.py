"""After its cue, one thread wakes another, while a third stays blocked throughout."""

import _thread
import os
import sys
import time

from truth import tell

bell, ring = os.pipe()
silent, _ = os.pipe()


def stay(_):
    tell("idle") or os.read(silent, 1)


def idle():
    sorted([0], key=stay)


def listen():
    while True:
        tell("sleeper") or os.read(bell, 1)


def wake():
    time.sleep(0.01)
    tell("waker") or os.write(ring, b"!")


def main():
    while True:
        for _ in range(20):
            wake()
        print("done", flush=True)
        sys.stdin.readline() or sys.exit()


_thread.start_new_thread(idle, ())
_thread.start_new_thread(listen, ())
main()
