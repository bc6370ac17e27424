"""A train waits in the same way on every executor."""

import pytest

from shunter import Principal
from tests.execution.conftest import ended, outcome, outcomes
from tests.worker.support import job_once

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_flow_sleeps_takes_a_signal_and_waits_for_children(shared_app, kind, folder):
    app, owner = shared_app, Principal("api_key:alice")
    job = await app.enqueue(f"{kind}.flow", folder.order(), principal=owner)
    await job_once(app, job, lambda job: job.state.ended or (job.waiting_for and job.waiting_for.kind == "signal"))
    await app.signal(job.id, "go", {"text": "ab"}, principal=owner)
    job = await ended(app, job)
    assert job.output == [["Declined with 51", 51], owner.id, "abab", [900_000] * 3, "Not a count."], job.error
    declined, *children, last = folder.events
    assert (declined, len(set(children)), last, outcomes(job)) == ("declined", 1, "last", ["succeeded"])
    assert len(children) >= 3


async def test_a_train_is_put_off_and_then_fails_with_its_child(shared_app, kind):
    job = await outcome(shared_app, f"{kind}.put_off")
    assert (outcomes(job), job.error.code) == (["released", "failed"], "child_failed")
