"""The benchmark's app with the train `work`, whose function and executor the row chooses."""

from benchmarks.apps.tally import tally
from benchmarks.apps.trains import Adapter, app
from benchmarks.apps.workload import API_KEY, TUNING, Order
from shunter import App, Remote, Settings

__all__ = ["Adapter", "app"]

SQUARES = 15_000_000


def blocking(input: Order) -> None:
    tally().record(input.number)


async def on_the_loop(input: Order) -> None:
    tally().record(input.number)


def compute(input: Order) -> int:
    tally().record(input.number)
    return sum(number * number for number in range(SQUARES))


runner = App(Settings(runner_key=API_KEY))
runner.train("work")(on_the_loop)

if executor := TUNING.get("executor"):  # a name, or a runner's URL
    chosen = Remote(executor, API_KEY) if executor.startswith("http") else executor
    app.train("work", executor=chosen)(globals()[TUNING["work"]])
