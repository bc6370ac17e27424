"""Requests that the harness makes itself, where they are few enough for its own speed not to matter."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.apps.tally import Tally
from benchmarks.apps.workload import API_KEY, json_around_number
from benchmarks.harness.processes import PATIENCE_SECONDS, BenchmarkError

MAX_BATCH_ITEMS = 10_000
TICK_SECONDS = 0.01
_AN_ORDER = json_around_number()


def batch_of(numbers: range, around_number: tuple[str, str] = _AN_ORDER) -> str:
    before, after = around_number
    return "[" + ",".join(f'{{"input":{before}{number}{after}}}' for number in numbers) + "]"


class Caller:
    def __init__(self, client: httpx.Client) -> None:
        self.client = client

    def post(self, path: str, body: str = "") -> httpx.Response:
        answer = self.client.post(path, content=body)
        if answer.status_code not in (httpx.codes.OK, httpx.codes.ACCEPTED, httpx.codes.NO_CONTENT):
            raise BenchmarkError(f"{path} answered {answer.status_code}: {answer.text[:300]}")
        return answer

    def enqueue(self, train: str, numbers: range) -> list[str]:
        results = self.post(f"/v1/trains/{train}/enqueue-batch", batch_of(numbers)).json()["results"]
        return [result["id"] for result in results]

    def steady_waits(self, numbers: range, per_second: int, tally: Tally) -> list[float]:
        """Enqueue a little on every tick. Gives the seconds from each job's tick until its start, in order.

        A slow answer does not slow the load: the next request carries all that has come due.
        """
        began, size, sent = time.monotonic(), round(per_second * TICK_SECONDS), 0
        while sent < len(numbers):
            time.sleep(max(0, began + sent / per_second - time.monotonic()))
            due = (int((time.monotonic() - began) / TICK_SECONDS) + 1) * size
            sent += len(self.enqueue("plain", numbers[sent : min(due, sent + MAX_BATCH_ITEMS)]))
        wait_until_run(numbers, tally)
        return sorted(at - began - place // size * TICK_SECONDS for place, at in enumerate(tally.starts(numbers)))


@contextmanager
def calling(url: str) -> Iterator[Caller]:
    headers = {"Authorization": f"Bearer {API_KEY}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=PATIENCE_SECONDS) as client:
        yield Caller(client)


def wait_until_run(numbers: range, tally: Tally) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not tally.all_ran(numbers):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{tally.count(numbers, 0):,} jobs had not run after {PATIENCE_SECONDS} s.")
        time.sleep(TICK_SECONDS)


def p99(ordered: list[float]) -> float:
    return ordered[len(ordered) * 99 // 100]
