"""The routes and features beyond a plain enqueue."""

import json
import time
from collections.abc import Iterator

from benchmarks.apps import waiting
from benchmarks.apps.features import JUNCTIONS
from benchmarks.harness.caller import calling
from benchmarks.harness.load import Posting, get_rate
from benchmarks.harness.rows import RATE, Readings, row, rows_of
from benchmarks.harness.systems import SQLMODEL
from benchmarks.harness.trial import Trial, require
from benchmarks.rows.against_peers import drain_rates
from tests.api import issuer

BULK = 20_000


def post_rates(trial: Trial, train: str, *, keys: bool = False) -> Iterator[float]:
    trial.use_app("features")
    trial.seconds = 1
    return trial.enqueue_rates(train, keys=keys)


@row("HTTP /run, 64 connections")
def run(trial: Trial) -> Iterator[float]:
    trial.posting = Posting(action="run")
    return post_rates(trial, "plain")


@row("HTTP job lookup, 64 connections")
def lookup(trial: Trial) -> Iterator[float]:
    with trial.server_with_worker() as url, calling(url) as caller:
        paths = [f"/v1/jobs/{job_id}" for job_id in caller.enqueue("plain", range(trial.expect(2000), 2000))]
        for _ in trial.rounds:
            yield get_rate(url, paths, 1)


@row("2,000 waiting callers, from their jobs' release to the last answer", unit="ms")
def wait(trial: Trial) -> Iterator[float]:
    callers = trial.scaled(2000)
    with trial.server_with_worker() as url:
        for _ in trial.rounds:
            yield 1000 * trial.call(
                waiting.seconds_to_answer_all, url=url, callers=callers, first=trial.expect(callers)
            )


@row("HTTP enqueue with a JWT")
def enqueue_jwt(trial: Trial) -> Iterator[float]:
    keys = json.dumps({"keys": [issuer.jwk("first", "RS256")]}).encode()  # type: ignore[no-untyped-call]
    with issuer.loopback_server(lambda *_: (200, keys)) as url:
        trial.settings |= {"jwt_issuer": issuer.ISSUER, "jwt_audience": issuer.AUDIENCE, "jwt_jwks_url": url}
        trial.posting = Posting(token=issuer.token(algorithm="RS256"))  # type: ignore[no-untyped-call]
        yield from post_rates(trial, "plain")


@row("HTTP enqueue whose hook defers")
def hook_deferred(trial: Trial) -> Iterator[float]:
    return post_rates(trial, "deferred")


@row("HTTP enqueue with idempotency keys, whose hook adds a row")
def hook_keys(trial: Trial) -> Iterator[float]:
    yield from post_rates(trial, "drafted", keys=True)
    require(trial.count(trial.system.jobs), trial.count("draft"), "Rows added")


@row("HTTP enqueue whose hook queries, then adds a row", peers=[SQLMODEL], goal=1)
def hook_query(trial: Trial) -> Iterator[float]:
    yield from post_rates(trial, "querying")
    require(trial.count(trial.system.jobs), trial.count("draft"), "Rows added")


@row("HTTP enqueue whose hook enqueues another job")
def hook_nested(trial: Trial) -> Iterator[float]:
    yield from post_rates(trial, "parent")
    children = "shunter_jobs WHERE train = 'child'"
    require(trial.count("shunter_jobs WHERE train = 'parent'"), trial.count(children), "Children")
    for table in ("queue", "jobs"):  # they repeat their parents' orders, which the check would take for second runs
        trial.database.column(f"DELETE FROM shunter_{table} WHERE train = 'child'")


def single_enqueues(trial: Trial) -> Iterator[float]:
    return post_rates(trial, "drafted-keyed")


@row("A batch on one subject, whose hook adds a row", baseline=("single enqueues", single_enqueues), goal=1)
def hook_batch(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    size = trial.scaled(2000)
    with trial.server() as url, calling(url) as caller:
        for _ in trial.rounds:
            began = time.monotonic()
            caller.enqueue("drafted-keyed", range(first := trial.expect(size), first + size))
            yield size / (time.monotonic() - began)


@row(f"Drain jobs of {JUNCTIONS} junctions")
def junctions(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    return drain_rates(trial, 3000, {}, "junctions")


def cancel_and_requeue(trial: Trial) -> Readings:
    """The cancelled jobs are deleted afterwards, so that the check runs each order once, as its successor."""
    count = trial.scaled(BULK)
    for _ in trial.rounds:
        trial.start_from(Trial.fill, count)
        rates = []
        with trial.server() as url, calling(url) as caller:
            for action, state in (("cancel", "queued"), ("requeue", "cancelled")):
                began = time.monotonic()
                answer = caller.post(f"/v1/jobs/{action}", json.dumps({"state": state})).json()
                rates.append(count / (time.monotonic() - began))
                require(count, answer["changed"], f"Jobs changed by {action}")
        for table in ("jobs", "outcomes"):
            trial.database.column(f"DELETE FROM shunter_{table} WHERE seq <= {count}")
        yield [(rate, trial.megabytes) for rate in rates]


rows_of(
    cancel_and_requeue,
    ("bulk-cancel", "Cancel 20,000 jobs by a filter", RATE),
    ("bulk-requeue", "Requeue 20,000 jobs by a filter", RATE),
)
