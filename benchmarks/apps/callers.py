"""Python programs that enqueue over HTTP as fast as they can. Each returns its job ids and its rate."""

import asyncio
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import httpx

from benchmarks.apps.workload import API_KEY, Order, order
from shunter_client import AsyncClient

WARM_UP_SECONDS = 0.3


class Stopwatch:
    """Hands out orders until the time is up, and counts those that were asked for after warming up."""

    def __init__(self, first: int, seconds: float) -> None:
        self.numbers = count(first)
        self.begins = time.monotonic() + WARM_UP_SECONDS
        self.ends = self.begins + seconds
        self.ids: list[str] = []
        self.warm_up = 0

    def orders(self) -> Iterator[Order]:
        while time.monotonic() < self.ends:
            yield order(next(self.numbers))

    def accepted(self, job_id: object) -> None:
        self.ids.append(str(job_id))
        if time.monotonic() < self.begins:
            self.warm_up = len(self.ids)

    def result(self) -> tuple[list[str], float]:
        return self.ids, (len(self.ids) - self.warm_up) / (time.monotonic() - self.begins)


async def with_sdk(url: str, first: int, seconds: float, callers: int) -> tuple[list[str], float]:
    async def call() -> None:
        for payload in watch.orders():
            watch.accepted((await client.enqueue("plain", payload)).id)

    async with AsyncClient(url, api_key=API_KEY) as client:
        watch = Stopwatch(first, seconds)
        await asyncio.gather(*(call() for _ in range(callers)))
        return watch.result()


async def with_httpx(url: str, first: int, seconds: float, callers: int) -> tuple[list[str], float]:
    """A thread and a client for each caller, since a shared pool slows down as callers are added."""

    def call(client: httpx.Client) -> None:
        for payload in watch.orders():
            answer = client.post(route, content=payload.model_dump_json())
            watch.accepted(answer.raise_for_status().json()["id"])

    route, headers = httpx.URL(f"{url}/v1/trains/plain/enqueue"), {"Authorization": f"Bearer {API_KEY}"}
    with ExitStack() as stack, ThreadPoolExecutor(callers) as threads:
        clients = [stack.enter_context(httpx.Client(headers=headers, trust_env=False)) for _ in range(callers)]
        watch = Stopwatch(first, seconds)
        list(threads.map(call, clients))
        return watch.result()
