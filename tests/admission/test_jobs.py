"""Finding, cancelling and requeueing jobs, and listing trains."""

import asyncio
from uuid import uuid4

import pytest

from shunter import Principal, Refused
from shunter.errors import EnqueueRefused, Forbidden, InputTooLarge
from tests.support.hooks import ALICE, BOB, CRM, Gate, do_nothing, drain, ended, hook_of, jobs, run_of, train
from tests.support.wire import problem


async def fail(input, ctx):
    raise ValueError


async def test_a_lookup_waits_for_the_end_or_gives_the_job_as_it_is_then(make_app, served):
    app, worker, gate = make_app(poll_interval=3600), make_app(), Gate()
    for replica in (app, worker):
        train(replica, "slow", work=gate)
    async with served(app, worker=False) as client, worker.running():
        accepted = await client().post("/v1/trains/slow/enqueue", json={"text": "a"})
        path = accepted.headers["location"]
        assert (accepted.status_code, accepted.json()) == (202, {"id": path.rpartition("/")[2], "state": "queued"})
        await gate.reached()
        waiting = asyncio.create_task(client().get(f"{path}?wait=60"))
        running = (await client().get(f"{path}?wait=0.05")).json()
        assert (running["state"], running["finished_at"], waiting.done()) == ("running", None, False)
        gate.open()
        job = (await asyncio.wait_for(waiting, 30)).json()
        expected = {"train": "slow", "state": "succeeded", "priority": 0, "principal": ALICE.id, "attempt": 1}
        expected |= {"input": {"text": "a"}, "output": "a"}
        expected |= dict.fromkeys(("subject_key", "error", "progress", "waiting_on", "parent_id", "requeued_from"))
        assert {name: job[name] for name in expected} == expected
        assert job["created_at"] <= job["started_at"] <= job["finished_at"]

        for query in ("wait=61", "wait=-1", "wait=nan", "wait=soon", "wiat=1"):
            assert problem(await client().get(f"{path}?{query}")) == (422, "invalid_request")
        for unknown in (uuid4(), "17"):
            assert problem(await client().get(f"/v1/jobs/{unknown}?wait=60")) == (404, "job_not_found")


async def test_jobs_are_listed_newest_first_by_filter_and_in_pages(app, served):
    train(app, "keyed", keyed=True)
    train(app, "failing", work=fail)
    async with served(app, worker=False) as client:

        async def listed(key="alice", **query):
            page = (await client(key).get("/v1/jobs", params=query)).json()
            return "".join(job["input"]["text"] for job in page["items"]), page["next_cursor"]

        await app.enqueue("plain", {"text": "a"}, principal=ALICE)
        await app.enqueue("failing", {"text": "b"}, principal=ALICE)
        await app.enqueue("plain", {"text": "c"}, principal=BOB)
        await drain(app)
        await app.enqueue_many("keyed", [{"text": t, "subject": f"{t} & %"} for t in "de"], principal=ALICE)
        boundary = (await jobs(app))[3].created_at

        for query, texts in [
            ({}, "edba"),
            ({"key": "operator"}, "edcba"),
            ({"train": "plain"}, "a"),
            ({"state": "queued"}, "ed"),
            ({"state": "succeeded", "key": "operator"}, "ca"),
            ({"error_code": "train_failed"}, "b"),
            ({"subject_key": "d & %"}, "d"),
            ({"since": boundary.isoformat()}, "ed"),
            ({"until": boundary.replace(tzinfo=None).isoformat()}, "ba"),
            ({"train": "keyed", "state": "failed"}, ""),
        ]:
            assert await listed(**query) == (texts, None), query

        first, cursor = await listed(limit=3)
        await app.enqueue("plain", {"text": "f"}, principal=ALICE)
        assert (first, await listed(limit=3, cursor=cursor)) == ("edb", ("a", None))
        for query in ("state=done", "limit=0", "limit=1001", "cursor=x", "since=x", "trian=a", "train=%00"):
            assert problem(await client().get(f"/v1/jobs?{query}")) == (422, "invalid_request"), query


async def test_a_caller_is_shown_the_trains_that_it_may_use(app, served):
    train(app, "guarded", roles={"crm"}, keyed=True)
    async with served(app) as client:
        await app.pause("plain")
        listed = {key: (await client(key).get("/v1/trains")).json()["items"] for key in ("alice", "operator", "crm")}
    assert listed["alice"] == listed["operator"] == listed["crm"][1:]
    assert [(t["name"], t["paused"], t["must_be_queued"]) for t in listed["crm"]] == [
        ("guarded", False, True),
        ("plain", True, False),
    ]
    [plain] = listed["alice"]
    assert (list(plain["input_schema"]["properties"]), plain["output_schema"]["type"]) == (
        ["text", "subject"],
        "string",
    )


async def test_a_cancelled_job_never_runs_and_one_that_has_ended_cannot_be_cancelled(app, served):
    async with served(app, worker=False) as client:
        due, future, done = [await app.enqueue("plain", delay=delay, principal=ALICE) for delay in (0, 60, 0)]
        for job in (due, future, future):
            assert (await client().post(f"/v1/jobs/{job.id}/cancel")).json()["state"] == "cancelled"
        await drain(app)
        assert len(app.ran) == 1
        assert problem(await client().post(f"/v1/jobs/{done.id}/cancel")) == (409, "invalid_state")


async def test_a_requeue_is_a_new_linked_job_through_the_hook_and_key_with_fresh_junctions(app, served):
    hooks, steps = [], []

    async def hook(input, ctx):
        hooks.append((ctx.requeued_from, ctx.principal))

    @run_of(app, "hooked", hook=hook, keyed=True)
    async def _(input, ctx):
        await ctx.junction("step", steps.append, ctx.job_id)
        raise ValueError

    async with served(app, worker=False) as client:
        old = await app.enqueue("hooked", {"text": "a", "subject": "s"}, priority=7, principal=CRM)
        assert problem(await client("crm").post(f"/v1/jobs/{old.id}/requeue")) == (409, "invalid_state")
        await drain(app)
        answers = await asyncio.gather(*(client(k).post(f"/v1/jobs/{old.id}/requeue") for k in ("operator", "crm") * 2))
        await drain(app)
        answers.append(await client("crm").post(f"/v1/jobs/{old.id}/requeue"))
        old, new = await jobs(app)
    assert {(a.status_code, a.json()["id"], a.headers["location"]) for a in answers} == {
        (202, str(new.id), f"/v1/jobs/{new.id}")
    }
    assert (old.requeued_as, new.requeued_from) == (new.id, old.id)
    assert (new.principal, new.input, new.priority, new.subject_key) == (CRM.id, old.input, 7, "s")
    assert (hooks, steps) == ([(None, CRM), (old.id, CRM)], [old.id, new.id])


async def test_a_requeue_needs_the_owners_roles_and_one_that_is_refused_can_be_asked_again(app):
    refuse = False

    async def hook(input, ctx):
        if refuse:
            raise Refused("Not yet.")

    train(app, "hooked", hook=hook, roles={"crm"})
    train(app, "deferring", hook=hook, roles={"crm"}, defer=True)
    async with app.running(worker=False):
        for name in ("hooked", "deferring"):
            old = await app.cancel((await app.enqueue(name, principal=CRM)).id)
            with pytest.raises(Forbidden):
                await app.requeue(old.id, principal=Principal(CRM.id))
            refuse = True
            with pytest.raises(EnqueueRefused):
                await app.requeue(old.id, principal=CRM)
            assert (await app.job(old.id)).requeued_as is None
            refuse = False
            assert (await app.requeue(old.id, principal=CRM)).id == (await app.job(old.id)).requeued_as


async def test_a_requeue_is_held_to_the_stored_cap_only(make_app):
    before, after = make_app(), make_app(max_input_json_bytes=100)
    async with before.running(), after.running(worker=False):
        fits, too_large = [await ended(before, await before.enqueue("plain", {"text": "x" * n})) for n in (300, 400)]
        assert (await after.requeue(fits.id)).input == fits.input
        with pytest.raises(InputTooLarge):
            await after.requeue(too_large.id)


async def test_a_bulk_requeue_goes_oldest_first_and_reports_its_refusals(app, served):
    @hook_of(app, "hooked", keyed=True, work=fail)
    async def _(input, ctx):
        if ctx.requeued_from and input.text == "3":
            raise Refused("No.")

    train(app, "keyed", keyed=True, work=fail)
    train(app, "deferring", keyed=True, work=fail, hook=do_nothing, defer=True)
    async with served(app, worker=False) as client:
        names = ["hooked", "keyed", "deferring"] * 3
        old = [await app.enqueue(name, {"text": str(n), "subject": "s"}) for n, name in enumerate(names)]
        await drain(app)
        app.ran.clear()
        requeue = client("operator").post
        dry = (await requeue("/v1/jobs/requeue", json={"subject_key": "s", "dry_run": True})).json()
        assert (dry["matched"], dry["changed"], len(await jobs(app))) == (9, 0, 9)
        result = (await requeue("/v1/jobs/requeue", json={"subject_key": "s"})).json()
        assert (result["changed"], [(r["id"], r["code"]) for r in result["refusals"]]) == (
            8,
            [(str(old[3].id), "enqueue_refused")],
        )
        await drain(app)
        assert "".join(app.ran) == "01245678"
        assert (await requeue("/v1/jobs/requeue", json={"train": "keyed"})).json()["changed"] == 3


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
async def test_unknown_trains_and_paths_add_no_metric_series(app, served):
    async with served(app) as client:

        async def series_after(names):
            for name in names:
                await client().post(f"/v1/trains/{name}/enqueue")
                await client(None).post(f"/v1/trains/{name}/run")
                for path in (f"/v1/jobs/{name}", f"/v1/{name}", f"/{name}", f"/v1/trains/{name}/{name}"):
                    assert problem(await client().get(path))[0] == 404
                await client("operator").post(f"/v1/trains/{name}/pause")
            text = (await client("metrics").get("/metrics")).text
            return {line.rpartition(" ")[0] for line in text.splitlines() if "route=" in line or "train=" in line}

        await series_after([])
        few = await series_after(["first"])
        assert await series_after(f"unknown{n}" for n in range(30)) == few
