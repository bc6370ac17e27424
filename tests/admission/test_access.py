"""Who may do what, and that it is decided before the body is read."""

import asyncio

import pytest
from pydantic import BaseModel, field_validator

from shunter import Principal, Refused, Train, trusted
from shunter.errors import EnqueueRefused, Forbidden, InputTooLarge, JobNotFound, MustBeQueued
from tests.support.hooks import ALICE, BOB, CRM, OPERATOR, Ask, drain, ended, hook_of, jobs, run_of, train
from tests.support.wire import problem, wire

WORK_ROUTES = ("enqueue", "enqueue-batch", "run", "run-now")


async def test_without_credentials_nothing_answers_and_known_and_unknown_trains_look_the_same(app, served):
    async with served(app) as client:
        for header in (None, "Bearer", "Bearer wrong-key", "Bearer ALICE-KEY", "Basic alice-key", "alice-key"):
            headers = {"X-Request-Id": "same"} | ({"Authorization": header} if header else {})
            known, unknown = [await client(None).post(f"/v1/trains/{n}/run", headers=headers) for n in ("plain", "no")]
            assert (problem(known), known.headers["www-authenticate"]) == ((401, "unauthenticated"), "Bearer")
            assert known.content == unknown.content
        for path in ("/v1/trains", "/v1/jobs", "/v1/openapi.json", "/v1/nothing", "/metrics"):
            assert problem(await client(None).get(path)) == (401, "unauthenticated")
        assert problem(await client().post("/v1/trains/no/enqueue")) == (404, "train_not_found")
        assert problem(await client().get("/v1/trains/plain/enqueue")) == (405, "method_not_allowed")
        assert await jobs(app) == []


async def test_a_401_or_403_reads_no_body_sends_no_100_continue_and_runs_no_validator(app, served):
    validated = []

    class Watched(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def _note(cls, text):
            validated.append(text)
            return text

    @app.train("guarded", roles={"crm"})
    async def _(input: Watched) -> None: ...

    refusals = [(f"/v1/trains/guarded/{r}", *who) for r in WORK_ROUTES for who in ((None, 401), ("alice", 403))]
    refusals += [("/v1/trains/guarded/run-now", key, 403) for key in ("crm", "operator")]
    refusals += [("/v1/jobs/cancel", None, 401), ("/v1/jobs/requeue", "alice", 403)]
    async with served(app, worker=False) as client:
        for path, key, status in refusals:
            for headers in (
                {"content_length": 10, "expect": "100-continue"},
                {"content_length": 10**12},
                {"transfer_encoding": "chunked"},
                {"body": b'{"text": "valid"}'},
                {"body": b"\xff{broken"},
            ):
                async with wire(client.port, path, key=key, **headers) as caller:
                    assert (await caller.answer())[0] == status, (path, headers)
        assert validated == []

        body = b'{"text": "let in"}'
        head = {"key": "crm", "content_length": len(body), "expect": "100-continue"}
        async with wire(client.port, "/v1/trains/guarded/enqueue", **head) as caller:
            assert (await caller.answer())[0] == 100
            caller.send(body)
            assert ((await caller.answer())[0], validated) == (202, ["let in"])


async def test_the_checks_come_in_order_and_a_trains_own_apply_on_top_of_its_roles(make_app, served):
    app, steps = make_app(max_input_json_bytes=100), []

    @app.train("careful", roles={"crm", "operator"})
    class _(Train[Ask, None]):
        @classmethod
        async def authorize(cls, principal):
            steps.append("authorize")
            return principal == CRM

        @classmethod
        def authorize_input(cls, principal, input):
            steps.append("authorize_input")
            return {"yes": True, "no": False, "silent": None}[input.text]

        def queue_subject_key(self, input):
            steps.append("key")
            return input.subject

        async def on_queue(self, input, ctx):
            steps.append("hook")

        async def run(self, input): ...

    every_step = ["authorize", "authorize_input", "key", "hook"]
    async with served(app, worker=False) as client:
        for key, body, status, reached in [
            ("alice", {"text": "yes"}, 403, 0),
            ("operator", {"text": 1, "subject": "x" * 100}, 403, 1),
            ("crm", {"text": 1, "subject": "x" * 100}, 413, 1),
            ("crm", {"text": 1}, 422, 1),
            *(("crm", {"text": answer}, 403, 2) for answer in ("no", "silent", "raises")),
            ("crm", {"text": "yes", "subject": ""}, 422, 3),
            ("crm", {"text": "yes"}, 202, 4),
        ]:
            steps.clear()
            answer = await client(key).post("/v1/trains/careful/enqueue", json=body)
            assert (answer.status_code, steps) == (status, every_step[:reached]), body
        batch = [{"input": {"text": "no"}}, {"input": {"text": "yes"}}]
        no, yes = (await client("crm").post("/v1/trains/careful/enqueue-batch", json=batch)).json()["results"]
        assert (no["error"]["code"], yes["state"]) == ("forbidden", "queued")


async def test_a_caller_reaches_only_its_own_jobs_and_an_operator_all(app, served):
    train(app, "guarded", roles={"crm"})
    async with served(app, worker=False) as client:
        claims = {"X-Principal": "api_key:bob", "X-Forwarded-User": "bob"}
        accepted = await client("crm").post("/v1/trains/guarded/enqueue", headers=claims)
        path, job_id = accepted.headers["location"], (await jobs(app))[0].id
        assert (await client("crm").get(path)).json()["principal"] == "api_key:crm"
        assert problem(await client("crm").post("/v1/trains/guarded/enqueue?principal=bob")) == (422, "invalid_request")

        assert problem(await client("bob").get(path)) == (404, "job_not_found")
        for action in ("cancel", "requeue", "acknowledge"):
            assert problem(await client("bob").post(f"{path}/{action}")) == (404, "job_not_found")
        assert (await client("bob").get("/v1/jobs")).json()["items"] == []
        for lookalike in ("jwt:crm", "api_key:CRM", "api_key:crm ", "crm"):
            with pytest.raises(JobNotFound):
                await app.job(job_id, principal=Principal(lookalike, ["crm"]))

        operator = client("operator")
        assert (await operator.post(f"{path}/cancel")).json()["state"] == "cancelled"
        assert (await operator.post(f"{path}/requeue")).json()["principal"] == "api_key:crm"
        assert problem(await operator.post("/v1/trains/guarded/enqueue")) == (403, "forbidden")


async def test_code_with_no_principal_needs_a_trusted_scope_only_for_a_train_that_asks_who_it_is(app):
    train(app, "guarded", roles={"crm"})
    async with app.running(worker=False):
        for call in (app.enqueue, app.run, app.run_now, app.prepare, lambda name: app.enqueue_many(name, [{}])):
            await call("plain")
            with pytest.raises(Forbidden):
                await call("guarded")
            with trusted("a test"):
                await call("guarded")
        with pytest.raises(Forbidden):
            await app.enqueue("guarded", principal=ALICE)
        with pytest.raises(Forbidden, match="operator"):
            await app.run_now("plain", principal=ALICE)
        await app.run_now("plain", principal=OPERATOR)


async def test_a_trusted_scope_keeps_every_cap_hook_and_key_and_allows_run_now_of_a_keyed_train(make_app):
    app = make_app(max_input_json_bytes=100)

    @hook_of(app, "guarded", roles={"crm"}, keyed=True)
    async def _(input, ctx):
        if input.text:
            raise Refused("No.")

    async with app.running(worker=False):
        with pytest.raises(MustBeQueued):
            await app.run_now("guarded", principal=Principal("jwt:admin", ["crm", "operator"]))
        with trusted("a test"):
            with pytest.raises(InputTooLarge):
                await app.enqueue("guarded", {"text": "x" * 100})
            with pytest.raises(EnqueueRefused):
                await app.enqueue("guarded", {"text": "refuse"})
            await app.enqueue("guarded", {"subject": "s"}, principal=BOB)
            await app.run_now("guarded", {"subject": "s"})
        assert [(job.subject_key, job.principal) for job in await jobs(app)] == [("s", BOB.id), ("s", None)]


async def test_trust_follows_the_async_flow_and_ends_with_its_block(app):
    train(app, "guarded", roles={"crm"})
    inside, after = asyncio.Event(), asyncio.Event()

    async def enqueue_when(event):
        await event.wait()
        return await app.enqueue("guarded")

    async with app.running(worker=False):
        beside = asyncio.create_task(enqueue_when(inside))
        with trusted("a test"):
            within, outliving = (asyncio.create_task(enqueue_when(event)) for event in (inside, after))
            inside.set()
            await within
            with pytest.raises(Forbidden):
                await beside
        after.set()
        with pytest.raises(Forbidden):
            await outliving


async def test_a_server_that_was_started_in_a_trusted_scope_trusts_no_caller_hook_or_run(app, served):
    train(app, "guarded", roles={"crm"})
    train(app, "hooked", hook=lambda *_: app.enqueue("guarded"))
    train(app, "running", work=lambda *_: app.enqueue("guarded"))
    with trusted("a careless host"):
        async with served(app) as client:
            assert problem(await client().post("/v1/trains/guarded/enqueue")) == (403, "forbidden")
            assert problem(await client().post("/v1/trains/hooked/enqueue")) == (500, "hook_failed")
            assert problem(await client().post("/v1/trains/running/run")) == (500, "train_failed")
            assert (await ended(app, await app.enqueue("running"))).state == "failed"
            assert await jobs(app, "guarded") == []


async def test_child_jobs_carry_the_principal_and_their_parent_and_only_operators_see_them(app, served):
    train(app, "guarded", roles={"crm"})

    @run_of(app, "parent", hook=lambda input, ctx: ctx.enqueue("plain"))
    async def _(input, ctx):
        child = await ctx.enqueue("guarded")
        assert (await app.job(child.id)).parent_id == ctx.job_id  # trusted, and committed at once
        raise Refused("The children stay.")

    async with served(app, worker=False) as client:
        parent = await app.enqueue("parent", principal=ALICE)
        await drain(app)
        assert (await app.job(parent.id)).error.message == "The children stay."
        children = (await client("operator").get(f"/v1/jobs?parent_id={parent.id}")).json()["items"]
        assert [(c["train"], c["principal"], c["state"]) for c in children] == [
            (name, ALICE.id, "succeeded") for name in ("guarded", "plain")
        ]
        assert [job["id"] for job in (await client().get("/v1/jobs")).json()["items"]] == [str(parent.id)]
        assert (await client().get(f"/v1/jobs?parent_id={parent.id}")).json()["items"] == []
        for child in children:
            assert problem(await client().get(f"/v1/jobs/{child['id']}")) == (404, "job_not_found")


async def test_a_retry_repeats_no_child_whether_bare_keyed_or_in_a_junction(app):
    @run_of(app, "parent", retries=1)
    async def _(input, ctx):
        await ctx.enqueue("plain", {"text": "bare"})
        await ctx.enqueue("plain", {"text": "keyed"}, idempotency_key=str(ctx.job_id))
        await ctx.junction("child", ctx.enqueue, "plain", {"text": "in a junction"})
        if ctx.attempt == 1:
            raise ConnectionError

    async with app.running(worker=False):
        await app.enqueue("parent")
        await drain(app)
        assert [job.input["text"] for job in await jobs(app, "plain")] == ["bare", "keyed", "in a junction"]
