"""Many workers on one queue, with jobs that take 2 to 8 ms."""

from collections.abc import Iterator

from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.rows import also_with_slow_flush, row
from benchmarks.harness.systems import BARE, GRAPHILE, OBAN, PGQUEUER, System
from benchmarks.harness.trial import Trial

PEERS = [PGQUEUER, OBAN, GRAPHILE, BARE]


def fleet_rates(trial: Trial, workers: int, slots: int, jobs: int, slower: dict[System, int]) -> Iterator[float]:
    """Starts per second, without the first and the last tenth of the jobs, when not every slot has work."""
    count = slower.get(trial.system, jobs) // (2 if trial.session.quick else 1)
    trial.settings["worker_concurrency"] = slots
    trial.tuning |= {"fleet": True, "slots": slots}
    for _ in trial.rounds:
        trial.start_from(Trial.fill, count)
        with trial.workers(workers) as fleet:
            for worker in fleet:
                worker.wait_until(trial.tally.flag(f"worker-{worker.popen.pid}").exists, "it had taken a job")
            trial.tally.flag("go").touch()
            trial.wait_until_drained(fleet[0])
        if trial.tally.flag("overrun").exists():
            raise BenchmarkError(f"A worker ran more than {slots} jobs at once.")
        yield trial.tally.rate(range(count), slice(count // 10, -count // 10))


@also_with_slow_flush
@row("12 workers of 4 slots, jobs of 2 to 8 ms", peers=PEERS, goal=2, on_sqlite=False)
def fleet_12x4(trial: Trial) -> Iterator[float]:
    return fleet_rates(trial, 12, 4, 30_000, {PGQUEUER: 3000, OBAN: 4000})


@also_with_slow_flush
@row("4 workers of 100 slots, jobs of 2 to 8 ms", peers=PEERS, goal=2, on_sqlite=False)
def fleet_4x100(trial: Trial) -> Iterator[float]:
    return fleet_rates(trial, 4, 100, 60_000, {PGQUEUER: 25_000, OBAN: 10_000})
