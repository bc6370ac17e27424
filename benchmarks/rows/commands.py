"""The commands: how soon they answer, and what they cost while there is nothing to do."""

import subprocess
import time
from collections.abc import Iterator

from benchmarks.apps import idling
from benchmarks.apps.workload import API_KEY, json_around_number
from benchmarks.harness.environment import ROOT, VENV
from benchmarks.harness.processes import BenchmarkError, cpu_seconds
from benchmarks.harness.rows import Readings, row, rows_of
from benchmarks.harness.trial import Trial

IDLE_SECONDS = 3


def seconds_for(command: str, *arguments: str, given: str = "", **environment: str) -> float:
    began = time.monotonic()
    ended = subprocess.run(
        [VENV / "bin" / command, *arguments], input=given, capture_output=True, text=True, cwd=ROOT, env=environment
    )
    if ended.returncode:
        raise BenchmarkError(f"{command} ended with status {ended.returncode}.\n{ended.stderr[-3000:]}")
    return time.monotonic() - began


@row("shunter --help", unit="ms")
def help_text(trial: Trial) -> Iterator[float]:
    return (seconds_for("shunter", "--help") * 1000 for _ in trial.rounds)


@row("shunterctl enqueue, 50,000 lines")
def shunterctl(trial: Trial) -> Iterator[float]:
    count, (before, after) = trial.scaled(50_000), json_around_number()
    with trial.server() as url:
        for _ in trial.rounds:
            first = trial.expect(count)
            lines = "".join(f"{before}{number}{after}\n" for number in range(first, first + count))
            arguments = ("enqueue", "plain", "--lines")
            yield count / seconds_for("shunterctl", *arguments, given=lines, SHUNTER_URL=url, SHUNTER_API_KEY=API_KEY)


def start_and_idle(trial: Trial) -> Readings:
    for _ in trial.rounds:
        began = time.monotonic()
        with trial.server_with_worker():
            ready = time.monotonic() - began
            time.sleep(0.5)
            before = cpu_seconds(trial.server_pid)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(trial.server_pid) - before) / IDLE_SECONDS
        yield (ready * 1000, trial.megabytes), (share * 100, trial.megabytes)


rows_of(
    start_and_idle,
    ("start-up", "shunter serve, from its start until it is ready", "ms"),
    ("idle-cpu", "An idle server with its worker", "% of a core"),
)


@row("Database calls of an idle worker", unit="a second")
def idle_queries(trial: Trial) -> Iterator[float]:
    return (trial.call(idling.calls_per_second, seconds=IDLE_SECONDS) for _ in trial.rounds)
