"""What the size and the shape of inputs cost, singly and in batches."""

import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

from benchmarks.apps.documents import flat, nested, validation_times
from benchmarks.harness.caller import batch_of, calling
from benchmarks.harness.load import CONNECTIONS, Posting
from benchmarks.harness.rows import RATE, Readings, row, rows_of
from benchmarks.harness.trial import Trial, install

Shape = Callable[[int], tuple[str, str]]

SIZES = {"100 B": 100, "10 KB": 10_000, "250 KB": 250_000}
TIMED_ALONE = 31


def enqueue_and_drain(shape: Shape, size: int, trial: Trial) -> Readings:
    trial.use_app("features")
    # Fewer connections where 64 requests would take longer than the measurement.
    trial.posting = Posting(shape(size), connections=16 if shape is nested and size > 100_000 else CONNECTIONS)
    rounds, trial.rounds, trial.seconds = trial.rounds, range(1), 1
    for _ in rounds:
        trial.start_from(install)
        [rate] = trial.enqueue_rates("document")
        enqueued, trial.megabytes = (rate, trial.megabytes), 0
        yield enqueued, (trial.drain_rate(), trial.megabytes)
        trial.megabytes = 0


def large_batch(shape: Shape, size: int, items: int, trial: Trial) -> Readings:
    """How long the batch takes, and how long a request beside it may have to wait."""
    figures = []
    trial.use_app("features")
    with trial.server() as url, calling(url) as caller, calling(url) as prober, ThreadPoolExecutor(1) as thread:
        for _ in trial.rounds:
            body = batch_of(range(first := trial.expect(items), first + items), shape(size))
            probes = [time.monotonic()]
            posted = thread.submit(caller.post, "/v1/trains/document/enqueue-batch", body)
            while not posted.done():
                time.sleep(0.002)
                prober.client.get("/healthz")
                probes.append(time.monotonic())
            posted.result()
            figures.append((probes[-1] - probes[0], max(later - at for at, later in pairwise(probes))))
    return [[(seconds * 1000, trial.megabytes) for seconds in of_round] for of_round in figures]


def pydantic_alone(trial: Trial) -> Iterator[float]:
    for _ in trial.rounds:
        yield statistics.median(trial.call(validation_times, size=SIZES["250 KB"], count=TIMED_ALONE)) * 1000


@row("Accept one nested input of 250 KB", unit="ms", baseline=("model_validate_json", pydantic_alone), goal=0.5)
def accept_nested(trial: Trial) -> Iterator[float]:
    trial.use_app("features")
    around_number = nested(SIZES["250 KB"])
    with trial.server() as url, calling(url) as caller:
        for _ in trial.rounds:
            times = []
            for _ in range(TIMED_ALONE):
                body, began = str(trial.expect(1)).join(around_number), time.monotonic()
                caller.post("/v1/trains/document/enqueue", body)
                times.append(time.monotonic() - began)
            yield statistics.median(times) * 1000


for shape in (flat, nested):
    for label, size in SIZES.items():
        name = f"{label.replace(' ', '').lower()}-{shape.__name__}"
        rows_of(
            partial(enqueue_and_drain, shape, size),
            (f"enqueue-{name}", f"HTTP enqueue, {shape.__name__} inputs of {label}", RATE),
            (f"drain-{name}", f"Drain, {shape.__name__} inputs of {label}", RATE),
        )

for name, what, measure in (
    ("batch", "10,000 inputs of 200 B", partial(large_batch, flat, 200, 10_000)),
    ("batch-8mib", "8 MiB of nested inputs of 10 KB", partial(large_batch, nested, 10_000, 830)),
):
    rows_of(
        measure,
        (name, f"A batch of {what}", "ms"),
        (f"{name}-stall", f"Longest wait of a request beside a batch of {what}", "ms"),
    )
