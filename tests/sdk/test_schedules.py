"""Schedules that callers put, on both clients."""

from datetime import timedelta

import pytest

from shunter_client import TrainRef, errors
from tests.sdk.relay import LOSE_ANSWER
from tests.sdk.trains import Card, Payment, Receipt
from tests.support.waiting import wait_for

TAKE = TrainRef("payments.take", Payment, Receipt)
ALICE = "api_key:alice"


@pytest.fixture(autouse=True)
def no_schedules_left(operator):
    operator.delete_owned_schedules(ALICE)
    yield
    operator.delete_owned_schedules(ALICE)


def test_a_schedule_is_put_read_paused_and_deleted(client):
    id = "Zoë's report?#%2F"
    put = client.put_schedule("echo", id, {"tag": "a"}, cron="0 9 29 2 *", tz="Europe/Oslo")
    assert (put.id, put.principal, put.input["tag"], put.tz) == (id, ALICE, "a", "Europe/Oslo")
    assert client.get_schedule("echo", id) == put
    assert client.pause_schedule("echo", id).paused
    assert not client.resume_schedule("echo", id).paused
    client.delete_schedule("echo", id)
    for call in (client.get_schedule, client.delete_schedule, client.pause_schedule):
        with pytest.raises(errors.ScheduleNotFound):
            call("echo", id)


def test_defaults_that_the_model_generated_are_left_for_each_tick_to_make(client):
    payment = Payment(**{"from": "Ada"}, method=Card(number="4111"), amount=1)
    assert client.put_schedule(TAKE, "rent", payment, every=timedelta(seconds=1)).every == 1
    job = wait_for(lambda: client.get_schedule(TAKE, "rent").last_job_id)
    receipt = client.wait(job, 30, train=TAKE).result()
    assert receipt.payment_id != payment.id
    assert "4111" in receipt.seen


def test_schedules_are_listed_in_pages_for_one_train_or_all(client):
    for train, id in [("echo", "a"), ("echo", "b"), ("echo", "c"), ("ping", "a")]:
        client.put_schedule(train, id, every=3600)
    assert sorted(each.id for each in client.list_owned_schedules("echo", page_size=2)) == ["a", "b", "c"]
    assert len(list(client.list_owned_schedules(page_size=3))) == 4


def test_only_an_operator_reaches_the_schedules_of_another_principal(client, operator, connect):
    for id in "abc":
        client.put_schedule("ping", id, every=3600)
    with pytest.raises(errors.ScheduleNotFound):
        operator.get_schedule("ping", "a")
    with pytest.raises(errors.Forbidden):
        connect(api_key="bob-key").delete_owned_schedules(ALICE)
    assert operator.pause_schedule("ping", "a", principal=ALICE).paused
    assert operator.get_schedule("ping", "a", principal=ALICE).paused
    assert not operator.resume_schedule("ping", "a", principal=ALICE).paused
    operator.delete_schedule("ping", "a", principal=ALICE)
    assert sorted(each.id for each in operator.list_owned_schedules(principal=ALICE)) == ["b", "c"]
    assert operator.delete_owned_schedules(ALICE) == 2


def test_a_put_and_a_delete_succeed_when_their_answers_are_lost(connect, relay):
    client = connect(relay.url)
    relay.script.append(LOSE_ANSWER)
    client.put_schedule("ping", "a", every=3600)
    relay.script.append(LOSE_ANSWER)
    client.delete_schedule("ping", "a")
    assert [seen.status for seen in relay.seen] == [None, 200, None, 404]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda client: client.put_schedule("ping", "a"), "cron"),
        (lambda client: client.put_schedule("ping", "a", cron="0 9 * * *", tz="Mars/Olympus"), "Mars/Olympus"),
        (lambda client: client.put_schedule("orders.total", "a", {}, every=60), "prices"),
        (lambda client: client.get_schedule("ping", ""), "schedule id"),
        (lambda client: client.put_schedule("ping", "a/pause", every=60), "schedule id"),
        (lambda client: client.delete_owned_schedules(None), "principal"),
    ],
)
def test_a_refusal_names_its_cause(client, call, named):
    with pytest.raises(errors.Rejected, match=named):
        call(client)
