"""How often and when each job ran, in a file that workers and the harness map into memory."""

import mmap
import os
import struct
import time
from functools import cache
from pathlib import Path

CAPACITY = 16_000_000
_ENTRY = struct.Struct("dd")  # an order's number, and when its job started


class Tally:
    """Indexed by `Order.number`. The file is sparse, so only the part in use takes memory."""

    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(CAPACITY * 9)
            self.runs = mmap.mmap(file.fileno(), CAPACITY * 9)
        self.started_at = memoryview(self.runs)[CAPACITY:].cast("d")
        self._path, self._logged = path, 0

    def flag(self, name: str) -> Path:
        """A file by which the workers and the harness tell each other something."""
        return self._path.with_name(f"{self._path.name}.{name}")

    def add_logged(self) -> None:
        """Take in the starts that workers on Node have appended to their log."""
        if (log := self.flag("log")).exists():
            with log.open("rb") as file:
                file.seek(self._logged)
                entries = file.read()
            entries = entries[: len(entries) // _ENTRY.size * _ENTRY.size]
            self._logged += len(entries)
            for number, moment in _ENTRY.iter_unpack(entries):
                self.runs[int(number)] += 1
                self.started_at[int(number)] = moment

    def record(self, number: int) -> None:
        """The whole work of a benchmark job."""
        self.runs[number] += 1
        self.started_at[number] = time.monotonic()

    def count(self, numbers: range, times: int = 1) -> int:
        """How many of these jobs ran exactly that often."""
        self.add_logged()
        return self.runs[numbers.start : numbers.stop].count(times)

    def all_ran(self, numbers: range) -> bool:
        return self.runs.find(b"\0", numbers.start, numbers.stop) < 0

    def highest_run(self) -> int:
        """The highest number that ran once, or -1."""
        return self.runs.rfind(b"\1", 0, CAPACITY)

    def starts(self, numbers: range) -> list[float]:
        """When those of these jobs that ran began, by `time.monotonic`, which all processes share."""
        return [moment for moment in self.started_at[numbers.start : numbers.stop] if moment]

    def rate(self, numbers: range, part: slice) -> float:
        """Starts per second during that part of them."""
        starts = sorted(self.starts(numbers))[part]
        return (len(starts) - 1) / (starts[-1] - starts[0])


@cache
def tally() -> Tally:
    """The tally of the trial that started this process."""
    return Tally(Path(os.environ["BENCH_TALLY"]))
