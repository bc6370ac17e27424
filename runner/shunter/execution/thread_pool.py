"""The threads that plain def trains run on.

`ThreadPoolExecutor` starts a thread for nearly every call of a burst, and wakes the event loop for every result. Here
one thread works through a burst of short calls, and their results go back together. No call waits behind a slow one:
while any call is queued, one more thread is always on its way to the queue.
"""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from shunter.execution.thread_state import ThreadLocals, close_django_connections

_IDLE_SECONDS = 1.0  # short, since the interpreter waits for idle threads when it exits


class _Call:
    __slots__ = ("context", "ended", "error", "fn", "loop", "output", "waiter")

    def __init__(self, fn: Callable[[], Any]) -> None:
        self.fn = fn
        self.context = contextvars.copy_context()
        self.loop = asyncio.get_running_loop()
        self.waiter: asyncio.Future[None] = self.loop.create_future()
        self.ended = False
        self.output: Any = None
        self.error: BaseException | None = None  # kept apart from `waiter`, which cannot carry StopIteration


class _Sleeper:
    """How an idle thread is woken: by releasing `wake`."""

    def __init__(self) -> None:
        self.wake = threading.Lock()
        self.wake.acquire()
        self.must_end = False


class ThreadPool:
    """It has no size: the worker's slots and the limits on direct runs bound the calls."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # the threads do not exist in a forked child

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._queued: deque[_Call] = deque()
        self._ended: dict[asyncio.AbstractEventLoop, list[_Call]] = {}
        self._idle: list[_Sleeper] = []
        self._thread_is_coming = False

    async def run(self, fn: Callable[[], Any]) -> Any:
        """Call `fn` in a copy of the current context. A thread cannot be stopped, so this ignores cancellation."""
        call = _Call(fn)
        self._queued.append(call)
        if not self._thread_is_coming:
            self._summon_thread()
        while not call.ended:
            try:
                await call.waiter
            except asyncio.CancelledError:
                call.waiter = call.loop.create_future()
        if call.error is not None:
            raise call.error
        return call.output

    def end_idle_threads(self) -> None:
        with self._lock:
            while self._idle:
                thread = self._idle.pop()
                thread.must_end = True
                thread.wake.release()

    def _summon_thread(self) -> None:
        while True:
            with self._lock:
                if self._thread_is_coming or not self._queued:
                    return
                self._thread_is_coming = True
                if self._idle:
                    self._idle.pop().wake.release()
                    return
            try:
                threading.Thread(target=self._work, name="shunter-train", daemon=False).start()
                return
            except RuntimeError as error:  # the system has no thread to give, so one call fails and the next tries
                if call := self._take(was_summoned=True):
                    call.error = error
                    self._end(call)

    def _work(self) -> None:
        thread_locals, sleeper = ThreadLocals(), _Sleeper()
        call = self._take(was_summoned=True, sleeper=sleeper)
        while True:
            if call is None:
                if not self._sleep(sleeper):
                    return
                call = self._take(was_summoned=True, sleeper=sleeper)
                continue
            if self._queued and not self._thread_is_coming:
                self._summon_thread()
            call.context.run(_make_call, call)
            self._end(call)
            if thread_locals.may_be_set():
                return  # ending the thread is the only way to keep them from the next job
            call = self._take(was_summoned=False, sleeper=sleeper)

    def _take(self, was_summoned: bool, sleeper: _Sleeper | None = None) -> _Call | None:
        """The next call. If there is none, the sleeper counts as idle from now on."""
        with self._lock:
            if was_summoned:
                # Cleared before the queue is read: `run` appends first and reads this second, without the lock.
                self._thread_is_coming = False
            if self._queued:
                return self._queued.popleft()
            if sleeper:
                self._idle.append(sleeper)
            return None

    def _sleep(self, sleeper: _Sleeper) -> bool:
        """Whether the thread was summoned before its idle time was over."""
        if not sleeper.wake.acquire(timeout=_IDLE_SECONDS):
            with self._lock:
                if not sleeper.wake.acquire(blocking=False):
                    self._idle.remove(sleeper)
                    return False
        return not sleeper.must_end

    def _end(self, call: _Call) -> None:
        with self._lock:
            if batch := self._ended.get(call.loop):
                batch.append(call)
                return
            self._ended[call.loop] = [call]
        try:
            call.loop.call_soon_threadsafe(self._deliver, call.loop)
        except RuntimeError:  # the loop was closed while the call ran
            with self._lock:
                del self._ended[call.loop]

    def _deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            batch = self._ended.pop(loop)
        for call in batch:
            call.ended = True
            if not call.waiter.done():
                call.waiter.set_result(None)


def _make_call(call: _Call) -> None:
    try:
        call.output = call.fn()
    except BaseException as error:
        call.error = error
    close_django_connections()
