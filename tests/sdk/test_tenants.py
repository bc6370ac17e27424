"""Tenants, their limits and work that is no longer wanted, as both clients see them."""

import asyncio
from datetime import timedelta

import pytest

from shunter_client import AsyncClient, Item, errors
from tests.support.waiting import wait_for


def test_jobs_are_listed_and_changed_by_tenant(operator, tag):
    ours, _ = operator.enqueue_many("shops.sync", [{"tag": tag}, {"tag": f"{tag} other"}], delay=3600)
    assert [(job.id, job.tenant) for job in operator.list_jobs(tenant=tag)] == [(ours.id, tag)]
    assert operator.cancel_jobs(tenant=tag).changed == 1
    assert operator.get_job(ours).cancel_reason == "requested"
    with pytest.raises(errors.InvalidRequest, match="at least one filter"):
        operator.cancel_jobs(train="shops.sync", tenant=None)


def test_a_full_queue_is_raised_with_its_pause_and_not_retried(connect, relay, tag):
    client = connect(relay.url)
    results = client.enqueue_many("shops.sync", [{"tag": tag}] * 4, delay=3600)
    with pytest.raises(errors.TooManyJobs) as caught:
        client.enqueue("shops.sync", {"tag": tag})
    assert [seen.action for seen in relay.seen] == ["enqueue-batch", "enqueue"]
    [refusal] = results.refused.values()
    assert isinstance(refusal, errors.TooManyJobs)
    assert min(refusal.retry_after, caught.value.retry_after) > 0


async def test_combined_enqueues_each_keep_their_expiry_and_their_refusal(server, relay, tag):
    async with AsyncClient(relay.url, server.operator_key) as client:
        await client.set_tenant(tag, paused=True)
        lives = [timedelta(microseconds=1), 1e-6, timedelta(hours=1), None]
        calls = [client.enqueue("shops.sync", {"tag": tag}, expires_in=life) for life in lives]
        *jobs, refusal = await asyncio.gather(*calls, return_exceptions=True)
        assert [seen.action for seen in relay.seen[1:]] == ["enqueue-batch"]
        assert isinstance(refusal, errors.TooManyJobs)
        assert refusal.retry_after > 0
        await client.set_tenant(tag, paused=False)
        assert [(await client.wait(job, 30)).cancel_reason for job in jobs] == ["expired", "expired", None]


def test_a_job_expires_by_the_option_of_its_call_or_its_item(operator, tag):
    note, brief = {"tag": tag}, timedelta(microseconds=1)
    operator.set_tenant(tag, paused=True)
    alone = operator.enqueue("shops.sync", note, expires_in=brief)
    many = operator.enqueue_many("shops.sync", [note, Item(note, expires_in=timedelta(hours=1))], expires_in=brief)
    operator.set_tenant(tag, paused=False)
    assert [operator.wait(job, 30).cancel_reason for job in (alone, *many)] == ["expired", "expired", None]
    with pytest.raises(errors.JobCancelled, match="expired"):
        operator.get_job(alone).result()


def test_a_superseded_job_names_the_job_that_took_its_place(client, tag):
    first, second = (client.enqueue("debounced", {"tag": tag}) for _ in range(2))
    old = client.wait(first, timeout=30)
    assert (old.cancel_reason, old.superseded_by) == ("superseded", second.id)
    with pytest.raises(errors.JobCancelled, match=f"superseded by {second.id}"):
        old.result()


def test_an_operator_sets_one_of_a_tenants_settings_and_the_other_stays(operator, client, tag):
    name = f"{tag}/é ?#%2F"
    assert operator.set_tenant(name, weight=3).name == name
    assert operator.set_tenant(name, paused=True).weight == 3
    operator.enqueue_many("shops.sync", [{"tag": name}] * 2)
    listed = wait_for(lambda: [each for each in operator.list_tenants(page_size=2) if each.name == name and each.depth])
    assert [(each.weight, each.paused, each.depth, each.running) for each in listed] == [(3, True, 2, 0)]
    assert operator.set_tenant(name, weight=1).paused
    assert not operator.set_tenant(name, paused=False).paused
    with pytest.raises(errors.InvalidRequest, match="weight"):
        operator.set_tenant(name, weight=0)
    with pytest.raises(errors.Forbidden):
        client.set_tenant(name, paused=True)
