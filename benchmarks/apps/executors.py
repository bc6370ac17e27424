"""The benchmark's job on each executor. These are apps of their own, so that the other rows start no pool."""

import time

from benchmarks.apps.memory import settle_memory
from benchmarks.apps.tally import tally
from benchmarks.apps.workload import API_KEY, Order, order
from shunter import App, Remote, Settings

SQUARES = 15_000_000


def on_a_thread(input: Order) -> None:
    tally().record(input.number)


async def on_the_loop(input: Order) -> None:
    tally().record(input.number)


def compute(input: Order) -> int:
    tally().record(input.number)
    return sum(number * number for number in range(SQUARES))


runner = App(Settings(runner_key=API_KEY))
runner.train("work")(on_the_loop)


async def seconds_for(work: str, executor: str, first: int, count: int) -> float:
    """From the first job's start until the last has ended. `executor` is a name, or a runner's URL."""
    app = App()
    chosen = Remote(executor, API_KEY) if executor.startswith("http") else executor
    app.train("work", executor=chosen)(globals()[work])  # type: ignore[arg-type]
    numbers = range(first, first + count)
    async with app.running(worker=False):
        await app.enqueue_many("work", [order(number).model_dump_json().encode() for number in numbers])
    settle_memory()
    async with app.running():
        await app.runtime.worker.until_idle(50)
        return time.monotonic() - min(tally().starts(numbers))
