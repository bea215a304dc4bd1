"""Runs functions of one name, from files of one name in two packages."""

WORK = """
import time
def work():
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        # A table lists only functions with samples of their own.
        for _ in range(10000):
            pass
work()
"""

for package in "shop", "blog":
    for file in "__init__.py", "views.py":
        exec(compile(WORK, f"/app/{package}/{file}", "exec"), {})
