import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from shunter.errors import Unavailable

T = TypeVar("T")

log = logging.getLogger("shunter")


class BackgroundTasks:
    """Tasks that go on when the caller that started them is cancelled.

    Unlike in an `asyncio.TaskGroup`, one that fails is logged and does not cancel the others.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    async def finish(self, timeout: float) -> None:
        """Wait this long for the tasks, and cancel those that remain."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)
        for task in self._tasks:
            task.cancel()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, Unavailable):
            log.error("Background work failed.", exc_info=error)
