"""The few operations through which every system is driven."""

import os
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Protocol

from benchmarks.apps.workload import Order


class Queue(Protocol):
    """Runs the train `plain` and, where the system can serialize jobs by key, the train `keyed`."""

    async def install(self) -> None:
        """Create the tables."""

    def running(self, *, worker: bool) -> AbstractAsyncContextManager[object]:
        """Connect and, as a worker, run jobs until the block ends."""

    async def enqueue(self, order: Order, idempotency_key: str | None = None) -> str:
        """Commit one job and return its id."""

    async def fill(self, train: str, orders: list[Order]) -> None:
        """Commit many jobs, in order. This is never timed."""


class Flows(Queue, Protocol):
    """Also runs the trains `steps`, `parent` and `waiting`."""

    async def start_waiting(self, orders: list[Order]) -> list[str]:
        """Enqueue jobs, and return their ids once each waits for its signal."""

    async def signal(self, job: str, order: Order) -> None:
        """Commit a signal whose payload is the order."""


def load_queue() -> Queue:
    """The system that this process was started for. No other is imported, so its memory is its own."""
    queue: Queue = import_module(os.environ["BENCH_ADAPTER"]).Adapter()
    return queue
