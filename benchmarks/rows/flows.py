"""Jobs that keep steps, wait for children and wait for signals."""

import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks.apps import actions
from benchmarks.apps.workload import STEPS
from benchmarks.harness.ballast import MILLION, add_waiting_flows
from benchmarks.harness.rows import row
from benchmarks.harness.systems import DBOS
from benchmarks.harness.trial import Trial, install
from benchmarks.rows.against_peers import drain_rates

CHILDREN = 10_000
PLAIN_JOBS = 50_000


@row(f"Drain jobs of {STEPS} junctions", peers=[DBOS], goal=15)
def ten_junctions(trial: Trial) -> Iterator[float]:
    trial.use_app("flows")
    return drain_rates(trial, 5000, {DBOS: 300}, "steps")


def map_rates(trial: Trial, children: int) -> Iterator[float]:
    """Children per second, from the parent's first start until its outcome is committed."""
    trial.use_app("flows")
    trial.tuning["children"] = children = trial.scaled(children)
    for _ in trial.rounds:
        trial.start_from(install)
        trial.fill(1, "parent")
        trial.expect(children)
        yield children * trial.drain_rate(children) / (children + 1)


@row("Map over 10,000 children, to the parent's end", peers=[DBOS], goal=30)
def map_10k(trial: Trial) -> Iterator[float]:
    return map_rates(trial, 1000 if trial.system == DBOS else CHILDREN)


@row("Map over 100,000 children, to the parent's end", baseline=("10,000 children", map_10k), goal=1)
def map_100k(trial: Trial) -> Iterator[float]:
    return map_rates(trial, 10 * CHILDREN)


@row("Signal to the train running again, idle, one process", unit="ms", peers=[DBOS], goal=2)
def signal_latency(trial: Trial) -> Iterator[float]:
    trial.use_app("flows")
    per_round = 20 if trial.session.quick else 50
    count = per_round * (len(trial.rounds) + 1)
    trial.tuning["threads"] = count  # a workflow of DBOS keeps its thread while it waits
    waits = trial.call(actions.signal_to_resume, first=trial.expect(count), count=count)
    for start in range(per_round, count, per_round):  # the first stretch warms up
        yield statistics.median(waits[start : start + per_round]) * 1000


def behind_waiting_flows(trial: Trial, flows: int) -> None:
    if flows:
        add_waiting_flows(trial, trial.scaled(flows))
    trial.fill(trial.scaled(PLAIN_JOBS))


def start_rates(trial: Trial, flows: int) -> Iterator[float]:
    """The queue never empties beside the flows, so the clock stops when the last plain job starts."""
    trial.use_app("flows")
    for _ in trial.rounds:
        trial.start_from(behind_waiting_flows, flows)
        trial.drain_rate()
        yield trial.tally.rate(range(trial.contents.next_number), slice(None))


@row("Drain beside 1M flows that wait", baseline=("no flows", partial(start_rates, flows=0)), goal=0.9)
def drain_beside_flows(trial: Trial) -> Iterator[float]:
    return start_rates(trial, MILLION)
