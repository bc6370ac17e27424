"""The short form of `make chaos`: every kind of job and of fault, once."""

import pytest

from tests.chaos import checker, plan
from tests.chaos.report import report
from tests.chaos.trial import run_trial
from tests.support.databases import missing
from tests.support.postgres import server_binaries

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def checked(folder, jobs, faults, *, postgres=True, trains=plan.TRAINS, **options):
    if postgres and not server_binaries():
        missing("Postgres (its server, which this test stops and starts)")
    history = await run_trial(folder, plan.bursts(1, jobs, trains), faults, postgres=postgres, **options)
    found = checker.violations(history)
    print(report(history, found))
    return history, found


@pytest.mark.parametrize(
    ("postgres", "jobs", "count"), [(False, 1500, 9), (True, 3500, 11)], ids=["sqlite", "postgres"]
)
async def test_no_guarantee_is_broken_by_any_kind_of_fault(tmp_path, postgres, jobs, count):
    faults = plan.faults(1, count, postgres=postgres)
    history, found = await checked(tmp_path, jobs, faults, postgres=postgres, rate=jobs // 16)
    assert not found
    assert len(history.accepted.keys() | history.losses.answered_keys) >= jobs
    kinds = {"kill", "freeze", "terminate", "pause", "deploy"} | ({"crash", "failover", "clock"} if postgres else set())
    assert {event.detail for event in history.of("fault")} == kinds
    assert history.of("retried") and any(run.how in ("died", "interrupted") for run in history.runs)
    assert any(event.detail == "de" for event in history.of("started"))
    assert bool(history.losses.jobs) == postgres
    assert all(map(history.of, ("woke", "read", "collected", "full")))
    assert any(run.how == "suspended" for run in history.runs)
    assert {job.cancel_reason for job in history.books.jobs} >= {"requested", "parent_ended", "superseded"}


async def test_the_checker_catches_commits_that_a_crash_undoes(tmp_path):
    crashes = [plan.Fault("crash", plan.DATABASE, 0.1)] * 2
    _, found = await checked(tmp_path, 1000, crashes, trains=("plain", "hooked"), rate=300, synchronous_commit=False)
    assert any("does not exist" in words for words in found[checker.every_accepted_job_ends])
    assert checker.no_attempt_runs_twice in found


async def test_the_checker_catches_a_system_without_the_guarantees(tmp_path):
    _, found = await checked(tmp_path, 800, [], trains=("keyed", "hooked", "retrying"), rate=400, broken=True)
    assert found.keys() >= {
        checker.every_accepted_job_ends,
        checker.no_key_makes_two_jobs,
        checker.hooks_commit_with_their_jobs,
        checker.no_subject_overlaps,
        checker.no_subject_changes_order,
    }
