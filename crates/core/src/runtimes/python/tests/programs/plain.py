"""Spins under a known chain, with nothing but built-in modules: plain.py SECONDS."""

import sys
import time


def inner():
    for _ in range(2000):
        pass


def outer(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        inner()


outer(float(sys.argv[1]))
