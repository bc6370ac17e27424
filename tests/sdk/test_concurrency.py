"""What `AsyncClient` does with many calls at once: folding, cancellation and its bound on connections."""

import asyncio
import contextvars
import random

import httpx
import pytest

from shunter_client import AsyncClient, Enqueued, TrainRef, errors
from tests.sdk.relay import LOSE_ANSWER
from tests.sdk.trains import Note


@pytest.fixture
async def direct(server):
    async with AsyncClient(server.url, server.key) as client:
        yield client


@pytest.fixture
async def relayed(server, relay):
    async with AsyncClient(relay.url, server.key) as client:
        yield client


async def passing(client, gate):
    await client.run("gate.wait", {"tag": gate}, timeout=30)


async def test_a_lone_enqueue_is_one_ordinary_request(relayed, relay):
    await relayed.enqueue("echo", {})
    assert [seen.path for seen in relay.seen] == ["/v1/trains/echo/enqueue"]


async def test_concurrent_enqueues_share_a_request_and_keep_their_own_results(relayed, relay):
    hooked = TrainRef("hooked", Note, None)
    first, refused, oversize, invalid, last = await asyncio.gather(
        relayed.enqueue(hooked, Note(data=1), priority=1),
        relayed.enqueue("hooked", {"data": "refuse"}),
        relayed.enqueue("hooked", {"data": "x" * 20_000}),
        relayed.enqueue("hooked", {}, priority=-1),
        relayed.enqueue("hooked", {"data": 2}, priority=2),
        return_exceptions=True,
    )
    assert [seen.action for seen in relay.seen] == ["enqueue-batch"]
    assert [type(refused), type(oversize), type(invalid)] == [
        errors.EnqueueRefused,
        errors.InputTooLarge,
        errors.InvalidRequest,
    ]
    assert refused.request_id
    assert first.train is hooked
    for number, job in enumerate([first, last], 1):
        seen = await relayed.get_job(job)
        assert seen.input["data"] == seen.priority == number


async def test_a_call_over_the_body_cap_does_not_fail_the_calls_beside_it(direct):
    calls = [direct.enqueue("echo", {"data": "x" * size}) for size in (1, 200_000, 1)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(result) for result in results] == [Enqueued, errors.RequestTooLarge, Enqueued]


async def test_calls_that_shared_a_failed_request_each_get_an_error_of_their_own(direct):
    calls = [direct.enqueue("nowhere", {}, idempotency_key=key) for key in "ab"]
    raised = await asyncio.gather(*calls, return_exceptions=True)
    assert [(type(error), error.idempotency_key) for error in raised] == [(errors.TrainNotFound, key) for key in "ab"]


async def test_folded_calls_make_one_job_each_when_the_answer_is_lost(relayed, relay, tag):
    relay.script.append(LOSE_ANSWER)
    jobs = await asyncio.gather(*(relayed.enqueue("hooked", {"tag": tag}) for _ in range(5)))
    assert [job.id async for job in relayed.list_jobs(subject_key=tag)] == [job.id for job in reversed(jobs)]


async def test_folded_calls_under_one_key_get_one_job(direct, tag):
    jobs = await asyncio.gather(*(direct.enqueue("hooked", {}, idempotency_key=tag) for _ in range(5)))
    assert len({job.id for job in jobs}) == 1


@pytest.mark.parametrize("through", ["token", "httpx auth"])
async def test_calls_with_different_credentials_never_share_a_request(server, through):
    credential = contextvars.ContextVar("credential")

    def auth(request):
        request.headers["Authorization"] = f"Bearer {credential.get()}"
        return request

    async def principal_under(key):
        credential.set(key)
        return (await client.get_job(await client.enqueue("echo", {}))).principal

    async with httpx.AsyncClient(auth=auth) as http:
        options = {"token": credential.get} if through == "token" else {"http_client": http}
        async with AsyncClient(server.url, **options) as client:
            principals = await asyncio.gather(*map(principal_under, [server.key, server.operator_key] * 2))
    assert principals == ["api_key:alice", "api_key:operator"] * 2


async def test_two_thousand_callers_all_finish(direct):
    jobs = await asyncio.gather(*(direct.enqueue("echo", {"data": number}, delay=3600) for number in range(2000)))
    assert len({job.id for job in jobs}) == 2000
    assert (await direct.get_job(jobs[1234])).input["data"] == 1234


async def test_slow_hooks_do_not_hold_up_later_calls_for_the_same_train(direct, tag):
    held = []
    for number in range(3):
        held.append(asyncio.create_task(direct.enqueue("hooked", {"tag": f"{tag}{number}", "data": "wait"})))
        await passing(direct, f"{tag}{number} reached")
    await direct.enqueue("hooked", {})
    assert not any(call.done() for call in held)
    for number, call in enumerate(held):
        await direct.run("gate.open", {"tag": f"{tag}{number}"})
        await call


async def test_a_call_cancelled_before_it_was_sent_makes_no_job(direct, tag):
    calls = [asyncio.create_task(direct.enqueue("hooked", {"tag": tag, "data": number})) for number in range(3)]
    await asyncio.sleep(0)
    calls[1].cancel()
    await asyncio.wait(calls)
    assert [job.input["data"] async for job in direct.list_jobs(subject_key=tag)] == [2, 0]


async def test_cancelling_a_lone_call_reaches_its_hook(direct, tag):
    call = asyncio.create_task(direct.enqueue("hooked", {"tag": tag, "data": "wait"}))
    await passing(direct, f"{tag} reached")
    call.cancel()
    await passing(direct, f"{tag} left")
    assert [job async for job in direct.list_jobs(subject_key=tag)] == []


async def test_cancelling_one_folded_call_leaves_the_others_their_answers(direct, tag):
    leaving, staying = (asyncio.create_task(direct.enqueue("hooked", {"tag": tag, "data": "wait"})) for _ in range(2))
    await passing(direct, f"{tag} reached")
    leaving.cancel()
    await direct.run("gate.open", {"tag": tag})
    assert (await direct.wait(await staying)).state == "succeeded"


async def test_closing_lets_enqueues_under_way_finish(server):
    async with AsyncClient(server.url, server.key) as client:
        call = asyncio.create_task(client.enqueue("echo", {}))
        await asyncio.sleep(0)
    assert isinstance(await call, Enqueued)
    with pytest.raises(RuntimeError, match="closed"):
        await client.enqueue("echo", {})


@pytest.mark.parametrize("pool", ["own", "borrowed"])
async def test_calls_cancelled_while_they_wait_for_a_connection_cost_no_connection(server, tag, pool):
    seeded = random.Random(7)
    async with httpx.AsyncClient(limits=httpx.Limits(max_connections=3)) as http:
        options = {"max_connections": 4} if pool == "own" else {"http_client": http}
        async with AsyncClient(server.url, server.key, timeout=10, retries=0, **options) as client:
            never = await client.enqueue("echo", {}, delay=3600)
            for _ in range(40):
                calls = [asyncio.create_task(call(never)) for call in [client.wait, client.get_job] * 4]
                for call in seeded.sample(calls, len(calls)):
                    for _ in range(seeded.randrange(6)):  # turns of the loop, to hit every step of a request
                        await asyncio.sleep(0)
                    call.cancel()
                await asyncio.wait(calls)

            # Each of these ends only while the other two hold a connection as well.
            async with asyncio.timeout(20):
                held = [asyncio.create_task(passing(client, f"{tag}{number}")) for number in range(2)]
                for number in range(2):
                    await passing(client, f"{tag}{number} reached")
                for number, call in enumerate(held):
                    await client.run("gate.open", {"tag": f"{tag}{number}"})
                    await call


async def test_waits_beyond_the_bound_neither_starve_other_calls_nor_miss_their_job(server):
    async with AsyncClient(server.url, server.key, max_connections=2) as client, asyncio.timeout(20):
        never = await client.enqueue("echo", {}, delay=3600)
        holding = asyncio.create_task(client.wait(never))
        await asyncio.sleep(0)
        with pytest.raises(errors.WaitTimeout):
            await client.wait(never, timeout=0.05)
        with pytest.raises(errors.WaitTimeout):
            await client.run("echo", {}, timeout=0.05)
        assert (await client.wait(await client.enqueue("echo", {}))).state == "succeeded"
        await client.cancel(never)
        assert (await holding).state == "cancelled"


@pytest.mark.slow
async def test_every_call_makes_exactly_one_job_although_the_server_is_killed(start, database_url):
    process = start("serve", "tests.sdk.trains:app", "--no-worker", database_url=database_url).ready()
    made, under_way = {}, asyncio.Event()

    async def caller(number):
        for turn in range(20):
            job = await client.enqueue("echo", {"data": [number, turn]})
            made[job.id] = [number, turn]
            if len(made) > 200:
                under_way.set()

    async with AsyncClient(process.url, "alice-key", retries=20) as client:
        callers = asyncio.gather(*map(caller, range(64)))
        await under_way.wait()
        process.kill()
        assert len(made) < 64 * 20
        process.start()
        await callers
        assert {job.id: job.input["data"] async for job in client.list_jobs()} == made
    assert len(made) == 64 * 20
