"""Tenants, debounce and expiry, as callers and operators meet them over HTTP."""

from urllib.parse import quote

from pydantic import BaseModel
from sqlalchemy import update

from shunter import Debounce
from shunter.store.tables import jobs, outcomes
from tests.api.test_flows import ended, enqueued
from tests.support.wire import problem


class Sync(BaseModel):
    shop: str = "acme"


def declare(app, **options):
    @app.train("sync", tenant=lambda input: input.shop, **options)
    async def sync(input: Sync) -> None:
        pass

    app.train("plain")(lambda: None)
    return app


async def listed(client, **query):
    return [f"/v1/jobs/{job['id']}" for job in (await client.get("/v1/jobs", params=query)).json()["items"]]


async def test_a_tenant_is_a_field_and_a_filter_of_lists_and_bulk_actions(app, served):
    async with served(declare(app), worker=False) as client:
        alice, operator = client("alice"), client("operator")
        acme, other, own = [await enqueued(alice, "sync", json={"shop": shop}) for shop in ("acme", "b", "acme")]
        bobs = await enqueued(client("bob"), "sync")
        assert (await alice.get(other)).json()["tenant"] == "b"
        assert await listed(alice, tenant="acme") == [own, acme]
        assert await listed(operator, tenant="acme", state="queued") == [bobs, own, acme]
        assert await listed(operator, tenant="api_key:alice") == []
        assert (await operator.post("/v1/jobs/cancel", json={"tenant": "acme"})).json()["changed"] == 3
        assert await listed(operator, state="queued") == [other]


async def test_a_job_of_the_first_release_has_its_principal_as_tenant_and_was_cancelled_on_request(app, served):
    async with served(declare(app), worker=False) as client:
        old = await enqueued(client(), "plain")
        await client().post(f"{old}/cancel")
        await app.runtime.store.database.write(update(jobs).values(tenant=None))
        await app.runtime.store.database.write(update(outcomes).values(cancel_reason=None))
        new, job = await enqueued(client(), "plain"), (await client().get(old)).json()
        assert (job["tenant"], job["cancel_reason"]) == ("api_key:alice", "requested")
        assert await listed(client("operator"), tenant="api_key:alice") == [new, old]


async def test_a_full_tenant_is_told_when_to_try_again(app, served):
    limits = {"tenant_concurrency": 2, "tenant_rate": (10, 1), "tenant_max_queued": 1}
    async with served(declare(app, **limits), worker=False) as client:
        await enqueued(client(), "sync")
        refused = await client().post("/v1/trains/sync/enqueue")
        batch = await client().post("/v1/trains/sync/enqueue-batch", json=[{"input": {}}, {"input": {"shop": "b"}}])
        _, train = (await client().get("/v1/trains")).json()["items"]
    assert problem(refused) == (429, "too_many_jobs")
    assert int(refused.headers["retry-after"]) == refused.json()["retry_after"] > 0
    full, accepted = batch.json()["results"]
    assert (batch.status_code, full["error"]["code"], accepted["state"]) == (207, "too_many_jobs", "queued")
    assert full["error"]["retry_after"] > 0
    assert [train[name] for name in limits] == [2, [10, 1], 1]


async def test_a_job_says_that_it_expired_or_which_job_superseded_it(app, served):
    async with served(declare(app, debounce=Debounce(key=lambda input: input.shop, wait=3600))) as client:
        alice = client()
        await app.pause("plain")
        single = await enqueued(alice, "plain", params={"expires_in": 0.01})
        batch = await alice.post("/v1/trains/plain/enqueue-batch", json=[{"input": {}, "expires_in": 0.01}])
        assert problem(await alice.post("/v1/trains/plain/enqueue?expires_in=-1")) == (422, "invalid_request")
        old, new = await enqueued(alice, "sync"), await enqueued(alice, "sync")
        superseded = await ended(alice, old)
        assert (superseded["cancel_reason"], f"/v1/jobs/{superseded['superseded_by']}") == ("superseded", new)
        assert (await alice.get(new)).json()["cancel_reason"] is None
        await app.resume("plain")
        for path in (single, f"/v1/jobs/{batch.json()['results'][0]['id']}"):
            job = await ended(alice, path)
            assert (job["cancel_reason"], job["started_at"], job["attempts"]) == ("expired", None, [])


async def test_any_tenant_can_be_named_in_the_path(app, served):
    names = ["a/b", "/", "a//b/", "..", "a/../b", "café ☕", "100%", "a%2Fb", "a?b#c", "a\nb", "a\n", " a ", "x" * 512]
    async with served(declare(app), worker=False) as client:
        operator = client("operator")
        for weight, name in enumerate(names, 2):
            await enqueued(client(), "sync", json={"shop": name})
            path = quote(name, safe="").replace(".", "%2E")
            answer = await operator.put(f"/v1/tenants/{path}", json={"weight": weight})
            assert answer.json() == {"name": name, "weight": weight, "paused": False}
        shown = (await operator.get("/v1/tenants")).json()["items"]
        assert {one["name"]: (one["weight"], one["depth"]) for one in shown} == {
            name: (weight, 1) for weight, name in enumerate(names, 2)
        }
        paused = await operator.put("/v1/tenants/a/b", json={"paused": True})
        assert paused.json() == {"name": "a/b", "weight": 2, "paused": True}
        for name, body in [("%20", {}), ("a%00", {}), ("caf%E9", {}), ("a", {"weight": 0}), ("a", {"wait": 1})]:
            assert problem(await operator.put(f"/v1/tenants/{name}", json=body)) == (422, "invalid_request")


async def test_operators_page_through_the_tenants_deepest_first(app, served):
    async with served(declare(app), worker=False) as client:
        await app.enqueue_many("sync", [{"shop": shop} for shop in "abbbcc"])
        first = (await client("operator").get("/v1/tenants?limit=2")).json()
        rest = (await client("operator").get("/v1/tenants", params={"cursor": first["next_cursor"]})).json()
        assert problem(await client("operator").get("/v1/tenants?cursor=zz")) == (422, "invalid_request")
    assert [(one["name"], one["depth"]) for one in first["items"] + rest["items"]] == [("b", 3), ("c", 2), ("a", 1)]
    assert rest["next_cursor"] is None
