"""The short form of `make chaos`: every kind of job and of fault, once."""

import pytest

from tests.chaos import checker
from tests.chaos.report import report
from tests.chaos.trial import run_trial
from tests.support.databases import missing
from tests.support.postgres import server_binaries

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]


async def checked(folder, *, postgres, **options):
    if postgres and not server_binaries():
        missing("Postgres (its server, which this test stops and starts)")
    history = await run_trial(folder, postgres=postgres, **options)
    found = checker.violations(history)
    print(report(history, found))
    return history, found


@pytest.mark.parametrize(("postgres", "jobs"), [(False, 2000), (True, 5000)], ids=["sqlite", "postgres"])
async def test_no_guarantee_is_broken_by_kills_freezes_and_restarts(tmp_path, postgres, jobs):
    history, found = await checked(tmp_path, postgres=postgres, seed=1, jobs=jobs, faults=8, rate=jobs // 20)
    assert not found
    assert len(history.accepted) >= jobs
    assert len(history.of("fault")) == 8
    assert history.of("retried") and any(run.how in ("died", "interrupted") for run in history.runs)


async def test_the_checker_catches_a_system_without_the_guarantees(tmp_path):
    _, found = await checked(tmp_path, postgres=True, seed=1, jobs=1500, faults=0, rate=250, broken=True)
    assert found.keys() >= {
        checker.every_accepted_job_ends,
        checker.no_key_makes_two_jobs,
        checker.hooks_commit_with_their_jobs,
        checker.no_subject_overlaps,
        checker.no_subject_changes_order,
    }
