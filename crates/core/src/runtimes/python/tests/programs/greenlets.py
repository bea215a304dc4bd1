"""A greenlet that one function starts and another resumes. Neither is its caller."""

import sys
import time

sys.path.append("/usr/lib/python3/dist-packages")
greenlet = __import__("greenlet")


def burn():
    end = time.thread_time() + 0.15
    while time.thread_time() < end:
        sum(range(1000))


def job():
    burn()
    home.switch()
    sorted([1], key=lambda _: burn())


def starter():
    sorted([1], key=lambda _: worker.switch())


def resumer():
    worker.switch()


home = greenlet.getcurrent()
worker = greenlet.greenlet(job)
starter()
resumer()
