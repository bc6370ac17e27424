"""The Python SDK against what a caller could write with httpx alone."""

from collections.abc import Awaitable, Callable, Iterator

from benchmarks.apps import callers
from benchmarks.harness.rows import row
from benchmarks.harness.systems import peer_settings
from benchmarks.harness.trial import Trial


def caller_rates(trial: Trial, program: Callable[..., Awaitable[object]], count: int) -> Iterator[float]:
    with trial.server() as url:
        for _ in trial.rounds:
            first = trial.contents.next_number
            ids, rate = trial.call(program, url=url, first=first, seconds=trial.seconds, callers=count)
            trial.accept(ids, first + len(ids))
            yield rate


def plain_httpx(trial: Trial) -> Iterator[float]:
    settings = peer_settings("httpx") | trial.session.overrides
    return caller_rates(trial, callers.with_httpx, settings["callers"])


@row("SDK, 64 concurrent enqueue calls", baseline=("plain httpx", plain_httpx), goal=5)
def sdk(trial: Trial) -> Iterator[float]:
    return caller_rates(trial, callers.with_sdk, 64)
