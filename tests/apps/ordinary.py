"""Trains that do what ordinary programs do: configure logging, fork, and start subprocesses."""

import asyncio
import logging.config
import multiprocessing
import os
import time

from shunter import App

app = App()
logging.config.dictConfig({"version": 1})
forking = multiprocessing.get_context("fork")


@app.train("pool")
def pool() -> int:
    """Leaving the block sends SIGTERM to children that are still busy, and waits for them."""
    for _ in range(3):
        with forking.Pool(2) as processes:
            processes.apply_async(time.sleep, [60])
            total = sum(processes.map(abs, [-1, -2]))
    return total


@app.train("subprocess")
async def subprocess() -> int:
    child = await asyncio.create_subprocess_exec("sleep", "60")
    child.terminate()
    return await child.wait()


@app.train("leave_a_child")
def leave_a_child() -> int:
    if pid := os.fork():
        return pid
    time.sleep(30)
    os._exit(0)


@app.train("fail")
async def fail() -> None:
    logging.getLogger("made.later").error("y" * 20_000_000)
    raise ValueError("x" * 20_000_000)
