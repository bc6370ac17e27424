"""Waiting for a condition that no event announces. Both give its first true value."""

import asyncio
import inspect
import time


def wait_for(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {timeout} s."
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"Still not true after {timeout} s."
        await asyncio.sleep(0.01)
