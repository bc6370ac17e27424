"""Sends `AsyncClient`'s requests, and avoids two faults in httpcore's pool.

Its cost for a request grows with the square of its connections, so requests wait here rather than there, and each
connection of ours has a pool to itself. And a request that is cancelled at the wrong moment takes its connection
out of the pool for good, so a cancellation is passed on only at a moment that is safe.
"""

import asyncio
import math
import ssl
import time
from dataclasses import replace
from functools import partial

import httpx

from shunter_client.endpoint import KEEP_ALIVE, Endpoint
from shunter_client.exchange import Outcome, Request

_PLAIN_POLLS_A_SECOND = 100


class _Abandoned(Exception):
    """Ends a request whose caller has gone, before any of it is sent."""


class _RequestTask:
    """One request in a task of its own, followed through httpcore's `trace` extension."""

    def __init__(self, http: httpx.AsyncClient, request: httpx.Request) -> None:
        self._abandoned = self._awaiting_answer = False
        request.extensions["trace"] = self._trace
        self.task = asyncio.create_task(self._send(http, request))

    def abandon(self) -> None:
        self._abandoned = True
        if self._awaiting_answer:
            self.task.cancel()

    async def _send(self, http: httpx.AsyncClient, request: httpx.Request) -> Outcome:
        try:
            return await http.send(request)
        except httpx.RequestError as error:
            return error
        except AttributeError as error:
            if error.name != "getpeername":
                raise
            # On uvloop a connection that is reset as it opens has no socket any more, which anyio does not expect.
            return httpx.ConnectError("The connection was reset", request=request)
        except _Abandoned:
            return None

    async def _trace(self, event: str, info: object) -> None:
        self._awaiting_answer = event.endswith("receive_response_headers.started")
        if self._abandoned and (self._awaiting_answer or event.endswith("send_request_headers.started")):
            raise _Abandoned


class Connections:
    def __init__(
        self, endpoint: Endpoint, borrowed: httpx.AsyncClient | None, most: int, tls: ssl.SSLContext | bool
    ) -> None:
        self._endpoint, self._borrowed = endpoint, borrowed
        # Runs and long polls have their own share, so that they never keep an enqueue or a cancel waiting.
        prompt = max(1, most // 4)
        self._prompt, self._lingering = asyncio.Semaphore(prompt), asyncio.Semaphore(most - prompt)
        self._polls_waiting = 0
        self._tls = tls
        self._idle: list[httpx.AsyncClient] = []
        self._running: dict[_RequestTask, httpx.AsyncClient] = {}
        self._closed = False

    async def send(self, request: Request, authorization: str | None) -> Outcome:
        if request.poll_until is not None and not await self._slot_for_poll(request.poll_until):
            request = replace(request, poll_until=None, lingers=0.0)
        slots = self._lingering if request.poll_until is not None or request.lingers == math.inf else self._prompt
        if request.poll_until is None and not await _acquire(slots, request.deadline):
            return httpx.PoolTimeout("No connection became free", request=httpx.Request("GET", self._endpoint.url))
        try:
            http = self._take()
            running = _RequestTask(http, self._endpoint.build(http, request, authorization))
        except BaseException:
            slots.release()
            raise
        self._running[running] = http
        running.task.add_done_callback(partial(self._on_done, running, slots))
        try:
            return await asyncio.shield(running.task)
        except asyncio.CancelledError:
            running.abandon()
            raise

    async def close(self) -> None:
        self._closed = True
        for http in [] if self._borrowed else [*self._idle, *self._running.values()]:
            await http.aclose()

    async def _slot_for_poll(self, until: float) -> bool:
        """A wait that finds the share taken looks at its job now and then, or long jobs would hide a short one."""
        self._polls_waiting += 1
        try:
            patience = 1.0 + self._polls_waiting / _PLAIN_POLLS_A_SECOND
            return await _acquire(self._lingering, min(until, time.monotonic() + patience))
        finally:
            self._polls_waiting -= 1

    def _take(self) -> httpx.AsyncClient:
        if self._closed:
            raise RuntimeError("The client is closed.")
        if self._borrowed:
            return self._borrowed
        if self._idle:
            return self._idle.pop()
        return httpx.AsyncClient(verify=self._tls, limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE))

    def _on_done(self, running: _RequestTask, slots: asyncio.Semaphore, task: object) -> None:
        http = self._running.pop(running)
        if not self._borrowed:
            self._idle.append(http)
        slots.release()


async def _acquire(slots: asyncio.Semaphore, deadline: float) -> bool:
    try:
        async with asyncio.timeout(None if deadline == math.inf else deadline - time.monotonic()):
            return await slots.acquire()
    except TimeoutError:
        return False
