"""One client in several threads, event loops and forked processes."""

import asyncio
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from shunter_client import AsyncClient, Client


def in_a_fork(function):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def child():
        try:
            results.put(function())
        except Exception as error:
            results.put(error)

    process = context.Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0
    return results.get()


def test_a_forked_child_leaves_its_parents_connection_alone(connect, relay):
    client = connect(relay.url)
    inner = getattr(client, "_client", None)

    def call_and_close():
        if inner is None:
            with client:
                return client.run("ping")

        async def call():
            async with inner:
                return await inner.run("ping")

        return asyncio.run(call())

    client.run("ping")
    assert in_a_fork(call_and_close) == "pong"
    client.run("ping")
    before, child, after = relay.seen
    assert before.connection == after.connection != child.connection


def test_an_async_client_serves_one_loop_after_another_and_several_at_once(server):
    client = AsyncClient(server.url, server.key, retries=0, max_connections=2)

    async def echo(number):
        jobs = await asyncio.gather(*(client.enqueue("echo", {"data": [number, n]}) for n in range(3)))
        return [job.output["data"] for job in await asyncio.gather(*map(client.wait, jobs))]

    with ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(lambda number: asyncio.run(echo(number)), range(6)))
    assert answers == [[[number, n] for n in range(3)] for number in range(6)]
    asyncio.run(client.aclose())
    with pytest.raises(RuntimeError, match="closed"):
        asyncio.run(client.list_trains())


def test_threads_that_share_a_client_each_get_their_own_answer(server):
    with Client(server.url, server.key) as client, ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: client.run("echo", {"data": n})["data"], range(24))) == list(range(24))


def test_the_callers_own_httpx_client_is_refused_where_it_cannot_work(server):
    with httpx.Client() as http:
        client = Client(server.url, server.key, http_client=http)
        assert in_a_fork(lambda: client.run("ping")) == client.run("ping") == "pong"
        assert "before the fork" in str(in_a_fork(lambda: client.run("ping")))

    async def call_here_and_in_another_loop():
        async with httpx.AsyncClient() as http:
            client = AsyncClient(server.url, server.key, http_client=http)
            await client.run("ping")
            await asyncio.to_thread(asyncio.run, client.run("ping"))

    with pytest.raises(RuntimeError, match="one event loop"):
        asyncio.run(call_here_and_in_another_loop())
