"""Signals, waits and children, as both clients see them."""

import json
from decimal import Decimal

import pytest

from shunter_client import Job, SignalRef, TrainRef, errors
from tests.sdk.relay import LOSE_ANSWER, Answer
from tests.sdk.trains import Approval, Card, Note, Payment, describe
from tests.support.waiting import wait_for

APPROVE = TrainRef("orders.approve", Note, str)
APPROVED = SignalRef("approved", Approval)


def test_a_job_shows_what_it_waits_for_and_goes_on_with_the_signal(client):
    job = client.enqueue(APPROVE, Note())
    waiting = wait_for(lambda: client.get_job(job).waiting_for)
    assert (waiting.kind, waiting.name) == ("signal", "approved")
    assert waiting.until > client.get_job(job).created_at
    assert client.signal(job, APPROVED, Approval(note="Fine")) is None
    ended = client.wait(job, timeout=30)
    assert (ended.result(), ended.waiting_for) == ("Fine", None)


def test_a_payload_arrives_as_it_was_passed_and_a_signal_may_have_none(client):
    payment = Payment(**{"from": "Zoë"}, method=Card(number="4111"), amount=Decimal("0.100000000000000000010"))
    job = client.enqueue("payments.collect")
    client.signal(str(job.id), SignalRef("paid", Payment), payment)
    client.signal(job, "closed")
    assert client.wait(job, timeout=30).result() == describe(payment)


def test_a_signal_whose_answer_is_lost_is_sent_once_although_it_ends_the_job(connect, relay):
    client = connect(relay.url)
    job = client.enqueue("orders.approve", {"data": 2})
    for note in ("first", "second"):
        relay.script.extend([LOSE_ANSWER, LOSE_ANSWER])
        client.signal(job, "approved", {"note": note})
    assert client.wait(job, timeout=30).result() == "first second"


def test_a_signal_that_is_repeated_under_its_key_may_build_its_payload_anew(client, tag):
    job = client.enqueue("payments.collect")
    for _ in range(2):
        payment = Payment(**{"from": "Ada"}, method=Card(number="4111"), amount=1)
        client.signal(job, "paid", payment, idempotency_key=tag)
    with pytest.raises(errors.IdempotencyConflict):
        client.signal(job, "paid", payment.model_copy(update={"amount": Decimal(2)}), idempotency_key=tag)


def test_a_signal_that_is_refused_raises_the_class_of_its_cause(client, connect):
    job = client.enqueue(APPROVE, Note())
    with pytest.raises(errors.SignalNotFound):
        client.signal(job, "approved?", {})
    with pytest.raises(errors.InvalidInput, match="note"):
        client.signal(job, "approved", {"note": 1})
    with pytest.raises(errors.JobNotFound):
        connect(api_key="bob-key").signal(job, APPROVED, Approval(note="Not mine"))
    client.wait(client.cancel(job), timeout=30)
    with pytest.raises(errors.InvalidState):
        client.signal(job, APPROVED, Approval(note="Too late"))


def test_a_parent_counts_its_children_and_raises_child_failed(client):
    parent = client.wait(client.enqueue("parent", {}), timeout=30)
    assert {state: count for state, count in parent.children.items() if count} == {"succeeded": 1, "failed": 1}
    with pytest.raises(errors.TrainFailed) as caught:
        parent.result()
    assert isinstance(caught.value, errors.ChildFailed)
    with pytest.raises(errors.TrainFailed, match="Not today"):
        client.run("parent", {})
    assert parent.id in [job.id for job in client.list_jobs(error_code="child_failed")]


@pytest.mark.parametrize(("resume", "first_step_runs"), [(True, 1), (False, 2)])
def test_a_requeue_keeps_the_steps_only_if_it_resumes(client, tag, resume, first_step_runs):
    failed = client.wait(client.enqueue("stumble", {"tag": tag}), timeout=30)
    assert client.wait(client.requeue(failed, resume=resume), timeout=30).result() == first_step_runs


def test_a_job_from_a_server_without_flows_or_tenants_is_read(connect, relay):
    client = connect(relay.url)
    job = client.cancel(client.enqueue("echo", {}, delay=3600))
    added = {"tenant", "waiting_for", "children", "cancel_reason", "superseded_by"}
    relay.script.append(Answer(200, body=json.dumps(job.model_dump(mode="json", exclude=added)).encode()))
    old = client.get_job(job)
    assert old == Job(**job.model_dump() | dict.fromkeys(added))
    with pytest.raises(errors.JobCancelled, match=r"is cancelled\."):
        old.result()
