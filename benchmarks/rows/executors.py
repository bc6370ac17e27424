"""What each executor costs a job that does nothing, and what processes gain on jobs that compute."""

from collections.abc import Callable, Iterator

from benchmarks.apps import executors
from benchmarks.harness.rows import row
from benchmarks.harness.trial import Trial


def timings(trial: Trial, work: Callable[..., object], executor: str, count: int) -> Iterator[float]:
    for _ in trial.rounds:
        first = trial.expect(count)
        yield trial.call(executors.seconds_for, work=work.__name__, executor=executor, first=first, count=count)


def rates(trial: Trial, work: Callable[..., object], executor: str, jobs: int) -> Iterator[float]:
    count = trial.scaled(jobs)
    return (count / seconds for seconds in timings(trial, work, executor, count))


@row("No-op jobs on threads")
def threads(trial: Trial) -> Iterator[float]:
    return rates(trial, executors.on_a_thread, "thread", 10_000)


@row("No-op jobs on pool processes")
def processes(trial: Trial) -> Iterator[float]:
    return rates(trial, executors.on_a_thread, "process", 1500)


@row("No-op jobs on a runner")
def remote(trial: Trial) -> Iterator[float]:
    with trial.server("-m shunter_api.cli runner benchmarks.apps.executors:runner") as url:
        yield from rates(trial, executors.on_the_loop, url, 2000)


def computing_on_threads(trial: Trial) -> Iterator[float]:
    return (seconds * 1000 for seconds in timings(trial, executors.compute, "thread", 2))


@row("Two CPU-bound jobs on pool processes", unit="ms", baseline=("threads", computing_on_threads), goal=1.8)
def cpu_bound(trial: Trial) -> Iterator[float]:
    return (seconds * 1000 for seconds in timings(trial, executors.compute, "process", 2))
