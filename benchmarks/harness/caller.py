"""Requests that the harness makes itself, where they are few enough for its own speed not to matter."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx

from benchmarks.apps.tally import Tally
from benchmarks.apps.workload import API_KEY, json_around_number
from benchmarks.harness.processes import PATIENCE_SECONDS, BenchmarkError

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
        """Enqueue a little on every tick. Gives the seconds from each request until its jobs started, in order."""
        began, size, sent_at = time.monotonic(), round(per_second * TICK_SECONDS), []
        for start in range(0, len(numbers), size):
            time.sleep(max(0, began + start / per_second - time.monotonic()))
            sent_at += [time.monotonic()] * len(batch := numbers[start : start + size])
            self.enqueue("plain", batch)
        wait_until_run(numbers, tally)
        return sorted(started - sent for started, sent in zip(tally.starts(numbers), sent_at, strict=True))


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
