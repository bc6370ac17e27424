"""How often and when each job ran, in a file that workers and the harness map into memory."""

import mmap
import os
import time
from functools import cache
from pathlib import Path

CAPACITY = 16_000_000


class Tally:
    """Indexed by `Order.number`. The file is sparse, so only the part in use takes memory."""

    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(CAPACITY * 9)
            self.runs = mmap.mmap(file.fileno(), CAPACITY * 9)
        self.started_at = memoryview(self.runs)[CAPACITY:].cast("d")

    def record(self, number: int) -> None:
        """The whole work of a benchmark job."""
        self.runs[number] += 1
        self.started_at[number] = time.monotonic()

    def count(self, numbers: range, times: int = 1) -> int:
        """How many of these jobs ran exactly that often."""
        return self.runs[numbers.start : numbers.stop].count(times)

    def all_ran(self, numbers: range) -> bool:
        return self.runs.find(b"\0", numbers.start, numbers.stop) < 0

    def highest_run(self) -> int:
        """The highest number that ran once, or -1."""
        return self.runs.rfind(b"\1", 0, CAPACITY)

    def starts(self, numbers: range) -> list[float]:
        """When those of these jobs that ran began, by `time.monotonic`, which all processes share."""
        return [moment for moment in self.started_at[numbers.start : numbers.stop] if moment]


@cache
def tally() -> Tally:
    """The tally of the trial that started this process."""
    return Tally(Path(os.environ["BENCH_TALLY"]))
