"""Works in named threads and in asyncio tasks, each in a function of its own."""
import asyncio
import threading
import time


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


def in_plain():
    spin(0.1)


class Worker(threading.Thread):
    def __init__(self):
        self.first = 1
        super().__init__(name="a worker with a long name, é")

    def run(self):
        vars(self)
        spin(0.1)


async def in_named():
    for _ in range(10):
        spin(0.01)
        await asyncio.sleep(0.001)


async def in_numbered():
    for _ in range(10):
        spin(0.01)
        await asyncio.sleep(0)


# Calling one runs its first instruction, which must not be in another task.
numbered, named = in_numbered(), in_named()


async def main():
    await asyncio.gather(asyncio.create_task(numbered), asyncio.create_task(named, name="fetch"))


for thread in threading.Thread(target=in_plain, name="plain"), Worker():
    thread.start()
    thread.join()
asyncio.run(main())
