import json

import pytest

from shunter_client import AsyncClient, Enqueued, Item, RawJson, errors
from tests.sdk.relay import LOSE_ANSWER, PASS, Answer

LATER = {"delay": 3600}  # the worker has nothing to do


def batches(relay):
    return [seen for seen in relay.seen if seen.action == "enqueue-batch"]


def test_each_item_gets_its_own_result_in_order(client):
    inputs = [
        {"tag": "", "data": 0},
        {"data": "refuse"},
        {"unknown": 1},
        {"data": float("nan")},
        {"data": "x" * 20_000},
        {"data": "x" * 100_000},
        RawJson("[" * 200 + "]" * 200),
        RawJson('{"data": "\\ud800"}'),
        Item({}, priority=99),
        {"data": 9},
    ]
    results = client.enqueue_many("hooked", iter(inputs))
    assert [client.get_job(job).input["data"] for job in results.accepted] == [0, 9]
    assert {index: error.code for index, error in results.refused.items()} == {
        1: "enqueue_refused",
        2: "invalid_input",
        3: "invalid_input",
        4: "input_too_large",
        5: "request_too_large",
        6: "invalid_input",
        7: "invalid_input",
        8: "invalid_request",
    }


def test_an_item_overrides_the_options_of_the_call(client):
    plain, urgent = client.enqueue_many("echo", [{}, Item({}, priority=9, delay=0)], priority=1, **LATER)
    assert client.wait(urgent, timeout=30).priority == 9
    assert (client.get_job(plain).priority, client.get_job(plain).state) == (1, "queued")


def test_a_long_iterable_is_split_under_the_servers_caps(connect, relay):
    client = connect(relay.url)
    results = client.enqueue_many("echo", ({"data": [number, "x" * 100]} for number in range(1200)), **LATER)
    assert len({job.id for job in results.accepted}) == 1200
    assert client.get_job(results[777]).input["data"][0] == 777
    assert {seen.status for seen in batches(relay)} == {202}
    assert 2 <= len(batches(relay)) <= 5


def test_a_batch_that_a_proxy_finds_too_large_is_halved(connect, relay):
    relay.script.append(Answer(413))
    assert len(connect(relay.url).enqueue_many("echo", [{}] * 4).accepted) == 4
    assert [len(seen.json()) for seen in relay.seen] == [4, 2, 2]


def test_only_the_items_that_met_an_outage_are_sent_again(connect, relay):
    results = [
        {"error": {"code": "unavailable", "status": 503, "detail": "Later."}},
        {"error": {"code": "enqueue_refused", "status": 422, "detail": "No."}},
    ]
    relay.script.append(Answer(207, body=json.dumps({"results": results}).encode()))
    first, second = connect(relay.url).enqueue_many("echo", [{"data": 1}, {"data": 2}])
    assert isinstance(first, Enqueued)
    assert isinstance(second, errors.EnqueueRefused)
    assert relay.seen[1].json() == relay.seen[0].json()[:1]


def test_a_call_that_fails_midway_tells_what_was_accepted(connect, relay):
    relay.script.extend([Answer(413), PASS, Answer(503)])
    with pytest.raises(errors.Unavailable) as caught:
        connect(relay.url, retries=0).enqueue_many("echo", [{}] * 4)
    assert len(caught.value.results) == len(caught.value.results.accepted) == 2


def test_repeating_a_failed_call_under_its_key_makes_each_job_once(connect, relay, tag):
    client, inputs = connect(relay.url, retries=0), [{"tag": tag}] * 4
    relay.script.extend([Answer(413), PASS, LOSE_ANSWER])
    with pytest.raises(errors.ConnectionFailed) as caught:
        client.enqueue_many("hooked", inputs)
    jobs = client.enqueue_many("hooked", inputs, idempotency_key=caught.value.idempotency_key)
    assert [job.id for job in client.list_jobs(subject_key=tag)] == [job.id for job in reversed(jobs)]


def test_a_refusal_of_the_whole_call_is_raised(client):
    with pytest.raises(errors.Forbidden):
        client.enqueue_many("restricted", [{}, {}])


def test_a_stream_reads_no_further_than_the_batch_it_is_sending(client):
    numbers = iter(range(10**9))
    next(client.enqueue_stream("echo", ({"data": [number, "x" * 1000]} for number in numbers), **LATER))
    assert next(numbers) <= 1001


def test_nothing_is_sent_for_no_inputs_and_one_input_is_not_taken_for_many(connect, relay):
    client = connect(relay.url)
    assert client.enqueue_many("echo", []) == []
    with pytest.raises(TypeError, match="iterable of inputs"):
        client.enqueue_many("echo", {"tag": "a"})
    assert not relay.seen


async def test_the_async_client_takes_an_async_iterable_that_reuses_one_object(server):
    async def inputs():
        note = {}
        for note["data"] in range(3):
            yield note

    async with AsyncClient(server.url, server.key) as client:
        jobs = await client.enqueue_many("echo", inputs())
        assert [(await client.wait(job)).output["data"] for job in jobs] == [0, 1, 2]
