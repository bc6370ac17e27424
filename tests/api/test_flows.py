"""What callers see of a job that waits, and how they send it signals."""

import asyncio
from contextlib import AsyncExitStack
from datetime import datetime

import pytest
from pydantic import BaseModel

from shunter import Refused, RunContext, Signal
from tests.api.test_openapi import faults
from tests.support.waiting import eventually
from tests.support.wire import problem, wire

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Note(BaseModel):
    text: str = ""


class Count(BaseModel):
    count: int


noted, approved = Signal("noted", Note), Signal("approved", Note, roles={"crm"})


def declare(app):
    @app.train("listens", signals=[noted, approved])
    async def listens(ctx: RunContext) -> list[str]:
        first = await ctx.wait_for(noted)
        second = await ctx.wait_for(approved, timeout=3600)
        return [first.payload.text, second.payload.text, second.sender.id]

    return app


async def enqueued(client, train, **request):
    return (await client.post(f"/v1/trains/{train}/enqueue", **request)).headers["location"]


async def shown_once(client, path, condition):
    async def matching():
        return condition(job := (await client.get(path)).json()) and job

    return await eventually(matching)


async def ended(client, path):
    return (await client.get(path, params={"wait": 30})).json()


def waits_for(name):
    return lambda job: job["waiting_for"] and name in job["waiting_for"].values()


async def test_a_job_shows_each_wait_and_stays_in_one_attempt(app, served):
    async with served(declare(app)) as client:
        path = await enqueued(alice := client("alice"), "listens")
        first = await shown_once(alice, path, waits_for("noted"))
        assert (first["state"], first["waiting_for"]) == ("queued", {"kind": "signal", "name": "noted", "until": None})
        assert [(one["outcome"], one["finished_at"]) for one in first["attempts"]] == [("waiting", None)]
        assert (await alice.get("/v1/jobs?state=queued")).json()["items"] == [first]

        sent = await alice.post(f"{path}/signals/noted", json={"text": "one"})
        assert (sent.status_code, sent.json()) == (202, {"id": first["id"], "signal": "noted"})
        second = await shown_once(alice, path, waits_for("approved"))
        until, started = map(datetime.fromisoformat, (second["waiting_for"]["until"], second["started_at"]))
        assert (until - started).total_seconds() == pytest.approx(3600, abs=60)

        await client("crm").post(f"{path}/signals/approved", json={"text": "two"})
        last = await ended(alice, path)
    assert (last["output"], last["waiting_for"], last["children"]) == (["one", "two", "api_key:crm"], None, None)
    for job in (second, last):
        assert [job[name] for name in ("attempt", "started_at", "scheduled_at")] == [
            *(1, first["started_at"], first["scheduled_at"])
        ]
        assert [one["started_at"] for one in job["attempts"]] == [first["started_at"]]


async def test_a_job_that_is_cancelled_while_it_waits_keeps_its_attempt(app, served):
    async with served(declare(app)) as client:
        path = await enqueued(client(), "listens")
        waiting = await shown_once(client(), path, waits_for("noted"))
        job = (await client().post(f"{path}/cancel")).json()
    assert (job["cancel_reason"], job["waiting_for"], job["started_at"]) == ("requested", None, waiting["started_at"])
    assert [one["outcome"] for one in job["attempts"]] == ["cancelled"]


async def test_a_signal_is_refused_before_its_body_is_asked_for(make_app, served):
    async with served(declare(make_app(max_input_json_bytes=100)), worker=False) as client:
        path = await enqueued(client(), "listens")
        for key, name, length, expected in [
            (None, "noted", 2, (401, "unauthenticated")),
            ("bob", "noted", 2, (404, "job_not_found")),
            ("bob", "unknown", 2, (404, "job_not_found")),
            ("alice", "approved", 2, (403, "forbidden")),
            ("alice", "unknown", 2, (404, "signal_not_found")),
            ("alice", "noted?delay=1", 2, (422, "invalid_request")),
            ("alice", "noted", 101, (413, "input_too_large")),
        ]:
            head = {"key": key, "content_length": length, "expect": "100-continue"}
            async with wire(client.port, f"{path}/signals/{name}", **head) as connection:
                status, answer = await connection.answer()
                assert (status, answer["code"]) == expected
        assert problem(await client().post(f"{path}/signals/noted", json={"text": 1})) == (422, "invalid_input")
        assert problem(await client().post("/v1/jobs/42/signals/noted")) == (404, "job_not_found")
        assert (await client().get(f"{path}/signals/noted")).headers["allow"] == "POST"


async def test_only_a_repeated_key_is_accepted_after_the_end(app, served):
    async with served(declare(app), worker=False) as client:
        path = await enqueued(client(), "listens")

        def send(key, text):
            headers = {"Idempotency-Key": key, "Input-Digest": "same"}
            return client().post(f"{path}/signals/noted", json={"text": text}, headers=headers)

        assert (await send("first", "generated")).status_code == 202
        await client().post(f"{path}/cancel")
        assert (await send("first", "generated anew")).status_code == 202
        assert problem(await send("second", "")) == (409, "invalid_state")


@on_one_database
async def test_stalled_signals_use_up_only_their_senders_share(make_app, served):
    async with served(declare(make_app(max_waiting_requests=4)), worker=False) as client, AsyncExitStack() as stack:
        path, statuses = await enqueued(client(), "listens"), []
        for _ in range(4):
            stalled = wire(client.port, f"{path}/signals/noted", content_length=2, expect="100-continue")
            statuses.append((await (await stack.enter_async_context(stalled)).answer())[0])
        assert statuses == [100, 100, 100, 503]
        assert (await client("crm").post(f"{path}/signals/approved")).status_code == 202


@on_one_database
async def test_a_caller_is_told_of_the_signals_that_it_may_send(app, served):
    declare(app).train("counts", signals=[Signal("noted", Count)])(lambda: None)
    app.train("guarded", roles={"metrics"}, signals=[Signal("counted", Count, roles={"crm"})])(lambda: None)
    async with served(app, worker=False) as client:
        alice, crm = [(await client(name).get("/v1/openapi.json")).json() for name in ("alice", "crm")]
        counts, listens = (await client().get("/v1/trains")).json()["items"]
        refusal = await client().post("/v1/trains/listens/run")

    def signals(document):
        return {path.rpartition("/")[2] for path in document["paths"] if "/signals/" in path} - {"{name}"}

    assert (signals(alice), signals(crm)) == ({"noted"}, {"noted", "approved", "counted"})
    assert "guarded" not in str(crm).lower()
    body = alice["paths"]["/v1/jobs/{id}/signals/noted"]["post"]["requestBody"]["content"]["application/json"]
    payloads = ({"text": "a"}, {"count": 1}, {"count": "a"})
    assert [not faults(payload, body["schema"], alice) for payload in payloads] == [True, True, False]
    assert [(one["name"], one["roles"]) for one in listens["signals"]] == [("noted", []), ("approved", ["crm"])]
    assert counts["signals"][0]["payload_schema"]["required"] == ["count"]
    assert listens["must_be_queued"] and problem(refusal) == (409, "must_be_queued")
    assert "has signals" in refusal.json()["detail"]


async def test_the_owner_sees_children_as_counts_and_resumes_their_failed_parent(app, served):
    made, mended, go_on = [], asyncio.Event(), asyncio.Event()

    @app.train("child")
    async def child(input: Count) -> int:
        made.append(input.count)
        if input.count == 2:
            await go_on.wait()
            if not mended.is_set():
                raise Refused("Not yet.")
        return input.count

    @app.train("parent")
    async def parent(ctx: RunContext) -> list[int]:
        return await ctx.map(child, [Count(count=count) for count in range(3)])

    none = dict.fromkeys(["staged", "queued", "running", "succeeded", "failed", "cancelled"], 0)
    async with served(app) as client:
        path = await enqueued(alice := client("alice"), "parent")
        half_way = none | {"succeeded": 2, "running": 1}
        await shown_once(alice, path, lambda job: job["children"] == half_way and waits_for("children")(job))
        go_on.set()
        failed = await ended(alice, path)
        assert (failed["error"]["code"], failed["children"]) == ("child_failed", none | {"succeeded": 2, "failed": 1})
        [lost] = (await client("operator").get("/v1/jobs?train=child&state=failed")).json()["items"]
        assert (lost["acknowledged_at"], lost["tenant"]) == (None, "api_key:alice")

        mended.set()
        assert problem(await alice.post(f"{path}/requeue?resume=perhaps")) == (422, "invalid_request")
        resumed = await ended(alice, (await alice.post(f"{path}/requeue?resume=true")).headers["location"])
    assert (resumed["output"], resumed["children"], sorted(made)) == ([0, 1, 2], none | {"succeeded": 3}, [0, 1, 2, 2])
