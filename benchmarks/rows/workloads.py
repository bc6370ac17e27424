"""Workers under other conditions than the plain drain's."""

import time
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

from benchmarks.apps.features import FAN_OUT
from benchmarks.harness.ballast import MILLION, add_ballast, copy_newest_job
from benchmarks.harness.caller import calling, p99, wait_until_run
from benchmarks.harness.load import post_orders
from benchmarks.harness.rows import RATE, Readings, row, rows_of
from benchmarks.harness.trial import Trial, install
from benchmarks.rows.against_peers import drain_rates
from shunter import Settings

JOBS = 30_000
STEADY_RATE = 2000


@row("Drain, the default 100 slots")
def drain_100_slots(trial: Trial) -> Iterator[float]:
    trial.settings["worker_concurrency"] = Settings.model_fields["worker_concurrency"].default
    return drain_rates(trial, JOBS, {})


@row("Drain, 200 trains")
def drain_200_trains(trial: Trial) -> Iterator[float]:
    trial.use_app("many_trains")
    return drain_rates(trial, JOBS, {})


@row("Drain under a concurrency of 500")
def drain_concurrency(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    return drain_rates(trial, JOBS, {}, "concurrent")


@row("Drain under a rate that it does not reach")
def drain_rate(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    return drain_rates(trial, JOBS, {}, "rated")


def late_rates(trial: Trial, *, snapshot: bool) -> Iterator[float]:
    before, count = trial.scaled(80_000), trial.scaled(120_000)
    for _ in trial.rounds:
        trial.start_from(Trial.fill, count)
        with trial.database.old_snapshot() if snapshot else nullcontext():
            trial.drain_rate()
        yield trial.tally.rate(range(count), slice(before, None))


@row(
    "Drain beside an old snapshot, after 80,000 jobs",
    baseline=("no snapshot", partial(late_rates, snapshot=False)),
    goal=0.6,
)
def drain_old_snapshot(trial: Trial) -> Iterator[float]:
    return late_rates(trial, snapshot=True)


def behind_a_throttled_backlog(trial: Trial) -> None:
    trial.fill(1, "throttled")
    copy_newest_job(trial, trial.scaled(200_000))
    trial.fill(trial.scaled(JOBS))


@row("Drain behind 200,000 jobs that a rate holds back")
def drain_beside_limited(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    for _ in trial.rounds:
        trial.start_from(behind_a_throttled_backlog)
        yield trial.drain_rate()


@row("A schedule's fan-out of 50,000 jobs on 1,000 subjects, until the last has started", unit="ms")
def fan_out(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    for _ in trial.rounds:
        trial.start_from(install)
        numbers = range(trial.expect(FAN_OUT + 1), FAN_OUT + 1)
        with trial.server_with_worker() as url, calling(url) as caller:
            caller.post("/v1/schedules/fan-out/trigger")
            wait_until_run(numbers, trial.tally)
        starts = trial.tally.starts(numbers)
        yield (max(starts) - min(starts)) * 1000


def enqueueing_and_draining(trial: Trial) -> Readings:
    figures = []
    with trial.server_with_worker() as url, calling(url) as caller:
        for _ in trial.rounds:
            count = trial.seconds * STEADY_RATE
            waits = caller.steady_waits(range(first := trial.expect(count), first + count), STEADY_RATE, trial.tally)
            first = trial.contents.next_number
            load = post_orders(
                f"{url}/v1/trains/plain/enqueue", first, trial.seconds, keys=False, posting=trial.posting
            )
            ran = trial.tally.count(range(first, load.next_number))
            trial.accept(load.accepted, load.next_number)
            figures.append((ran / load.seconds, p99(waits) * 1000))
    return [[(figure, trial.megabytes) for figure in of_round] for of_round in figures]


rows_of(
    enqueueing_and_draining,
    ("enqueue-and-drain", "Jobs enqueued over HTTP and run at once, one process", RATE),
    ("steady-wait", "p99 from request to start, at a steady 2,000 jobs a second", "ms"),
)


@row("Pruning, 1M in history")
def prune_1m(trial: Trial) -> list[float]:
    """The database is that of the rows that read, which is built once. Its waiting jobs stay: no worker runs."""
    size = trial.scaled(MILLION)
    trial.start_from(add_ballast, size, size)
    trial.settings["keep_succeeded"] = 1
    oldest = partial(trial.database.value, "SELECT min(seq) FROM shunter_jobs")
    rates = []  # not yielded, since the server would go on pruning during another system's turn
    with trial.server():
        for _ in trial.rounds:
            before, began = oldest(), time.monotonic()
            time.sleep(trial.seconds)
            rates.append((oldest() - before) / (time.monotonic() - began))
    trial.leave_unchecked()
    return rates
