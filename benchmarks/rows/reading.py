"""How long the dashboard, listings and metrics take to answer on a large database."""

import re
import statistics
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import httpx

from benchmarks.apps.workload import API_KEY
from benchmarks.harness.ballast import MILLION, add_ballast
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.rows import row
from benchmarks.harness.systems import System
from benchmarks.harness.trial import Trial

FILTERS = [
    "",
    "state=queued",
    "state=running",
    "state=succeeded",
    "state=failed",
    "train=keyed",
    "train=keyed&state=succeeded",
    "train=keyed&state=queued",
    "subject_key=rare",
    "subject_key=rare&state=queued",
    "subject_key=busy&state=succeeded",
    "error_code=worker_lost",
    "until={early}",
    "since={early}&state=failed",
]
GROUPS = {
    "pages": [
        *("/ui", "/ui?period=24h", "/ui/dead-letters", "/ui/dead-letters?train=keyed", "/ui/schedules"),
        *("/ui/jobs/{newest}", "/ui/jobs/{oldest}"),
        *(f"/ui/jobs?{query}" for query in FILTERS),
    ],
    "listings": [f"/v1/jobs?{query}" for query in FILTERS],
    "disjoint": ["/v1/jobs?subject_key=busy&state=failed"],
    "metrics": ["/metrics"],
}
REQUESTS_PER_ROUND = 5

_measured: dict[System, tuple[dict[str, list[float]], float]] = {}


@row("Slowest dashboard page, 1M jobs waiting and 1M in history", unit="ms", at_most=100)
def dashboard_1m(trial: Trial) -> list[float]:
    return slowest(trial, GROUPS["pages"])


@row("Slowest listing, 1M jobs waiting and 1M in history", unit="ms", at_most=100)
def listing_1m(trial: Trial) -> list[float]:
    return slowest(trial, GROUPS["listings"])


@row("Listing by two filters that match 100,000 jobs each, but none in common", unit="ms")
def disjoint_1m(trial: Trial) -> list[float]:
    return slowest(trial, GROUPS["disjoint"])


@row("/metrics, 1M jobs waiting and 1M in history", unit="ms", at_most=100)
def metrics_1m(trial: Trial) -> list[float]:
    return slowest(trial, GROUPS["metrics"])


def slowest(trial: Trial, paths: Sequence[str]) -> list[float]:
    """The rows share one measurement, since setting up the database takes far longer than reading it."""
    if trial.system not in _measured:
        _measured[trial.system] = (time_every_path(trial), trial.megabytes)
    timings, trial.megabytes = _measured[trial.system]
    return max((timings[path] for path in paths), key=statistics.median)


def time_every_path(trial: Trial) -> dict[str, list[float]]:
    size = trial.scaled(MILLION)
    trial.start_from(add_ballast, size, size)
    vary_history(trial, size)
    value = trial.database.value
    early = value("SELECT created_at FROM shunter_jobs WHERE seq = 1000")
    places = {
        "newest": value("SELECT id FROM shunter_jobs ORDER BY seq DESC LIMIT 1"),
        "oldest": value("SELECT id FROM shunter_jobs ORDER BY seq LIMIT 1"),
        "early": f"{datetime.fromtimestamp(early, UTC):%Y-%m-%dT%H:%M:%S.%f}",
    }
    timings = {}
    headers = {"Authorization": f"Bearer {API_KEY}"}
    with trial.server() as url, httpx.Client(base_url=url, headers=headers, trust_env=False) as client:
        [csrf] = re.findall(r'name="csrf" value="(\w+)"', client.get("/ui/sign-in").text)
        client.post("/ui/sign-in", data={"csrf": csrf, "token": API_KEY})
        for path in (path for paths in GROUPS.values() for path in paths):
            first, *rest = (milliseconds(client, path.format(**places)) for _ in range(1 + requests_in(trial)))
            timings[path] = [statistics.median(rest[start :: len(trial.rounds)]) for start in trial.rounds]
            print(f"({path}: {statistics.median(rest):.0f} ms, {first:.0f} ms the first time)", file=sys.stderr)
    return timings


def requests_in(trial: Trial) -> int:
    return REQUESTS_PER_ROUND * len(trial.rounds)


def vary_history(trial: Trial, size: int) -> None:
    """A tenth become dead letters and another tenth share a subject. The rare matches are the oldest jobs of all."""
    for change in (
        "outcomes SET state = 'failed', error_code = 'train_failed', error_message = 'The train failed.',"
        " closed_at = NULL, output = NULL WHERE seq % 10 = 0",
        f"jobs SET subject_key = 'busy' WHERE seq % 10 = 1 AND seq <= {size}",
        "jobs SET train = 'keyed', subject_key = 'rare' WHERE seq <= 20",
        "outcomes SET train = 'keyed' WHERE seq <= 20",
        "outcomes SET error_code = 'worker_lost' WHERE seq = 10",
    ):
        trial.database.column(f"UPDATE shunter_{change}")
    trial.database.tidy()
    trial.regard_as_ballast()


def milliseconds(client: httpx.Client, path: str) -> float:
    began = time.perf_counter()
    if (status := client.get(path).status_code) != httpx.codes.OK:
        raise BenchmarkError(f"{path} answered {status}.")
    return (time.perf_counter() - began) * 1000
