"""Ten minutes of steady work, four of them while another connection holds an old snapshot."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import count

from benchmarks.apps.memory import resident_megabytes
from benchmarks.harness.caller import Caller, calling, p99, wait_until_run
from benchmarks.harness.processes import cpu_seconds
from benchmarks.harness.rows import row
from benchmarks.harness.trial import Trial, require

PERIOD_SECONDS = 60
PERIODS = [(2, False), (4, True), (4, False)]  # how many, and whether the snapshot is held
STEADY_RATE = 500
BURST = 10_000


@row("Drain at the end of a 10-minute soak with an old snapshot", only_when_named=True)
def soak(trial: Trial) -> Iterator[float]:
    """Each period is a steady load and then a burst. History is pruned, so the tally alone checks the jobs."""
    seconds = trial.scaled(PERIOD_SECONDS)
    trial.settings["keep_succeeded"] = seconds
    size = seconds * STEADY_RATE + BURST
    firsts = count(0, size)
    with trial.server_with_worker() as url, calling(url) as caller:
        for periods, held in PERIODS:
            with trial.database.old_snapshot() if held else nullcontext():
                for _ in range(periods):
                    numbers = range(first := next(firsts), first + size)
                    rate = period(trial, caller, numbers, "old snapshot" if held else "no snapshot")
    require(numbers.stop, trial.tally.count(range(numbers.stop)), "Jobs that ran once")
    trial.leave_unchecked()
    yield rate


def period(trial: Trial, caller: Caller, numbers: range, label: str) -> float:
    steady, burst, cpu_before = numbers[:-BURST], numbers[-BURST:], cpu_seconds(trial.server_pid)
    waits = caller.steady_waits(steady, STEADY_RATE, trial.tally)
    caller.post("/v1/trains/plain/pause")
    caller.enqueue("plain", burst)
    caller.post("/v1/trains/plain/resume")
    wait_until_run(burst, trial.tally)
    starts = trial.tally.starts(burst)
    rate = BURST / (max(starts) - min(starts))
    cpu = (cpu_seconds(trial.server_pid) - cpu_before) / len(numbers)
    print(
        f"({trial.system.label}, {label}: wait {waits[len(waits) // 2] * 1000:.1f} ms, p99 {p99(waits) * 1000:.0f} ms;"
        f" burst {rate:,.0f}/s; {cpu * 1e6:.0f} us of CPU a job;"
        f" memory {resident_megabytes(trial.server_pid):.0f} MB;"
        f" {'log' if trial.system.on_sqlite else 'queue table'} {trial.database.churned_bytes() / 1e6:.1f} MB)",
        file=sys.stderr,
    )
    return rate
