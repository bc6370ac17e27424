"""Work that is shared among many tenants, and schedules that callers have put."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.apps.tenants import put_schedule
from benchmarks.apps.workload import TENANT_CONCURRENCY
from benchmarks.harness.ballast import copy_only_schedule
from benchmarks.harness.caller import calling
from benchmarks.harness.processes import PATIENCE_SECONDS, BenchmarkError
from benchmarks.harness.rows import Readings, row, rows_of
from benchmarks.harness.systems import DBOS
from benchmarks.harness.trial import Trial
from benchmarks.rows.against_peers import DRAINED_JOBS, drain_rates

SCHEDULES = 100_000
OTHER_JOBS_A_SECOND = 100
_TIME_TO_START = 10  # for the update, its vacuum and the server


def shared_rates(trial: Trial, tenants: int) -> Iterator[float]:
    trial.use_app("tenants")
    return drain_rates(trial, DRAINED_JOBS, {}, "shared", tenants)


ONE_TENANT = ("one tenant", partial(shared_rates, tenants=1))


@row("Drain, 1,000 tenants", baseline=ONE_TENANT, goal=0.7)
def tenants_1k(trial: Trial) -> Iterator[float]:
    return shared_rates(trial, 1000)


@row("Drain, 100,000 tenants with a job each", baseline=ONE_TENANT, goal=0.7)
def tenants_100k(trial: Trial) -> Iterator[float]:
    return shared_rates(trial, DRAINED_JOBS)


@row(f"Drain, 1,000 tenants with a concurrency of {TENANT_CONCURRENCY} each", peers=[DBOS], goal=10)
def tenant_concurrency(trial: Trial) -> Iterator[float]:
    trial.use_app("tenants")
    return drain_rates(trial, 30_000, {DBOS: 2000}, "limited", 1000)


def with_schedules(trial: Trial) -> None:
    trial.call(put_schedule, number=trial.expect(1))
    copy_only_schedule(trial, trial.scaled(SCHEDULES) - 1)


def ticking_at_once(trial: Trial) -> Readings:
    """Until the last tick's job has run, another principal sends jobs to the same train."""
    trial.use_app("tenants")
    ticks = range(trial.scaled(SCHEDULES))
    for _ in trial.rounds:
        trial.start_from(with_schedules)
        due_at, waits = time.time() + _TIME_TO_START, []
        trial.database.column(f"UPDATE shunter_caller_schedules SET due_at = {due_at}, check_at = {due_at}")
        trial.database.tidy()
        with trial.server_with_worker() as url, calling(url) as caller:
            if time.time() > due_at and not trial.session.quick:
                raise BenchmarkError("The schedules were due before the server was ready.")
            time.sleep(max(due_at - time.time(), 0))
            while not trial.tally.all_ran(ticks):
                if time.time() > due_at + 2 * PATIENCE_SECONDS:
                    raise BenchmarkError(f"{trial.tally.count(ticks, 0):,} schedules never ticked.")
                first = trial.expect(OTHER_JOBS_A_SECOND)
                others = range(first, first + OTHER_JOBS_A_SECOND)
                waits += caller.steady_waits(others, OTHER_JOBS_A_SECOND, trial.tally)
        last_made_at = trial.database.value("SELECT max(created_at) FROM shunter_jobs WHERE principal = 'customer'")
        yield [(last_made_at - due_at, trial.megabytes), (max(waits) * 1000, trial.megabytes)]


rows_of(
    ticking_at_once,
    ("schedules-due", "100,000 schedules due in the same second, until all are enqueued", "s"),
    ("schedules-due-wait", "The longest wait of other jobs meanwhile, from request to start", "ms"),
    at_most={"schedules-due": 30},
)
