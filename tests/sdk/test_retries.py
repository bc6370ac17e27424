import asyncio
import random
import socket
import struct
import time
from email.utils import formatdate

import pytest
import uvloop

from shunter_client import AsyncClient, errors
from shunter_client.exchange import LONGEST_DELAY, Exchange
from tests.sdk.relay import CLOSE_UNREAD, LOSE_ANSWER, PASS, Answer
from tests.support.postgres import free_port
from tests.support.waiting import eventually


def jobs_on(client, tag):
    return [job.id for job in client.list_jobs(subject_key=tag)]


def test_one_job_results_when_an_idle_connection_is_closed_just_as_it_is_reused(connect, relay, tag):
    client = connect(relay.url)
    client.list_trains()
    relay.script.append(CLOSE_UNREAD)
    job = client.enqueue("hooked", {"tag": tag})
    warm, closed, fresh = relay.seen
    assert warm.connection == closed.connection != fresh.connection
    assert jobs_on(client, tag) == [job.id]


@pytest.mark.parametrize("method", ["enqueue", "enqueue_many"])
def test_one_job_results_when_answers_are_lost(connect, relay, tag, method):
    client = connect(relay.url)
    relay.script.extend([LOSE_ANSWER, LOSE_ANSWER])
    note = {"tag": tag}
    job = client.enqueue("hooked", note) if method == "enqueue" else client.enqueue_many("hooked", [note])[0]
    assert len(relay.seen) == 3
    assert jobs_on(client, tag) == [job.id]


def test_a_train_runs_once_when_the_answer_to_its_run_is_lost(connect, relay, tag):
    client = connect(relay.url)
    relay.script.append(LOSE_ANSWER)
    assert client.run("count", {"tag": tag}) == 1
    assert client.run("count", {"tag": tag}) == 2


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_passing_refusal_is_retried_under_the_same_key(connect, relay, status):
    relay.script.append(Answer(status))
    connect(relay.url).enqueue("echo", {})
    assert [seen.status for seen in relay.seen] == [status, 202]
    assert len({seen.headers["Idempotency-Key"] for seen in relay.seen}) == 1


@pytest.mark.parametrize(
    "answer", [Answer(500), Answer(404), Answer(200), Answer(202, body=b"[]"), Answer(301, {"Location": "/x"})]
)
def test_an_answer_that_is_not_shunters_is_reported_and_not_retried(connect, relay, answer):
    relay.script.append(answer)
    with pytest.raises(errors.UnexpectedResponse) as caught:
        connect(relay.url).enqueue("echo", {})
    assert caught.value.status == answer.status
    assert len(relay.seen) == 1


def test_an_error_code_from_a_newer_server_is_kept(connect, relay):
    relay.script.append(Answer(402, {"X-Request-Id": "r1"}, b'{"code": "over_quota", "detail": "Pay up."}'))
    with pytest.raises(errors.ShunterError, match=r"Pay up\. \(over_quota, request r1\)"):
        connect(relay.url).enqueue("echo", {})


def test_the_pause_that_the_server_asks_for_is_kept(connect, relay):
    relay.script.append(Answer(503, {"Retry-After": "0.3"}))
    client, started = connect(relay.url), time.monotonic()
    client.enqueue("echo", {})
    assert time.monotonic() - started >= 0.3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_pause_is_left_to_the_caller(connect, relay, as_date):
    relay.script.append(
        Answer(503, {"Retry-After": formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"})
    )
    with pytest.raises(errors.Unavailable) as caught:
        connect(relay.url).enqueue("echo", {})
    assert caught.value.retry_after == pytest.approx(3600, abs=60)


def test_pauses_grow_are_capped_and_are_spread_out():
    random.seed(1)
    api, error = Exchange(retries=10_000), errors.Unavailable("")
    assert api.delay(error, 0) < api.delay(error, 2) < api.delay(error, 4)
    late = {api.delay(error, 9_999) for _ in range(20)}
    assert len(late) == 20
    assert max(late) <= LONGEST_DELAY
    assert api.delay(error, 10_000) is None


def test_spent_retries_hand_the_caller_the_key_to_go_on_with(connect, relay, tag):
    client = connect(relay.url, retries=1)
    relay.script.extend([LOSE_ANSWER, CLOSE_UNREAD])
    with pytest.raises(errors.ConnectionFailed) as caught:
        client.enqueue("hooked", {"tag": tag})
    job = client.enqueue("hooked", {"tag": tag}, idempotency_key=caught.value.idempotency_key)
    assert jobs_on(client, tag) == [job.id]


def test_a_server_that_is_down_is_named(connect):
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(errors.ConnectionFailed, match=address):
        connect(f"http://{address}", retries=1).list_trains()


def test_a_connection_that_is_reset_as_it_opens_is_a_failed_connection_on_uvloop_too():
    class ResettingLoop(uvloop.Loop):
        async def create_connection(self, *arguments, **options):
            transport, protocol = await super().create_connection(*arguments, **options)
            with listener.accept()[0] as accepted:
                accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            await eventually(transport.is_closing)
            return transport, protocol

    async def call():
        async with AsyncClient(f"http://127.0.0.1:{listener.getsockname()[1]}", "key", retries=1) as client:
            with pytest.raises(errors.ConnectionFailed):
                await client.list_trains()

    with socket.create_server(("127.0.0.1", 0)) as listener, asyncio.Runner(loop_factory=ResettingLoop) as runner:
        runner.run(call())


def test_a_bulk_change_that_may_have_happened_is_not_repeated(connect, relay, server, tag):
    relay.script.append(LOSE_ANSWER)
    with pytest.raises(errors.ConnectionFailed):
        connect(relay.url, api_key=server.operator_key).requeue_jobs(subject_key=tag)
    assert len(relay.seen) == 1


def test_a_wait_outlives_a_lost_connection(connect, relay):
    client = connect(relay.url)
    relay.script.extend([PASS, CLOSE_UNREAD, Answer(502)])
    assert client.wait(client.enqueue("echo", {}), timeout=30).state == "succeeded"
