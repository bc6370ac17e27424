"""Measured processes, run on the peers' Python."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from benchmarks.harness.environment import PYTHON, ROOT

PATIENCE_SECONDS = 60


class BenchmarkError(Exception):
    """A measurement cannot be trusted, so there is no figure for it."""


def cpu_seconds(pid: int | str) -> float:
    """The processor time that a process's living threads have used."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


class Process:
    def __init__(self, popen: subprocess.Popen[str], log: IO[str]) -> None:
        self.popen, self.log = popen, log

    def wait_until(self, condition: Callable[[], object], what: str, every: float = 0.02) -> float:
        """Return when the look at `condition` that found it true began."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (now := time.monotonic()) < deadline:
            if condition():
                return now
            if self.popen.poll() is not None:
                raise self.failure(f"The process ended before {what}.")
            time.sleep(every)
        raise self.failure(f"{PATIENCE_SECONDS} s passed before {what}.")

    def last_line(self) -> str:
        """Wait for the process to succeed, and return the last line that it wrote."""
        self.wait_until(lambda: self.popen.poll() is not None, "it had finished")
        if self.popen.returncode:
            raise self.failure(f"The process ended with status {self.popen.returncode}.")
        return self.output().splitlines()[-1]

    def output(self) -> str:
        self.log.seek(0)
        return self.log.read()

    def failure(self, message: str) -> BenchmarkError:
        return BenchmarkError(f"{message}\n{self.output()[-3000:]}".strip())


@contextmanager
def python_process(arguments: list[str], environment: dict[str, str]) -> Iterator[Process]:
    with tempfile.TemporaryFile("a+") as log:
        popen = subprocess.Popen([PYTHON, *arguments], env=environment, cwd=ROOT, stdout=log, stderr=log, text=True)
        try:
            yield Process(popen, log)
        finally:
            popen.terminate()
            try:
                popen.wait(timeout=40)
            except subprocess.TimeoutExpired:
                popen.kill()
                popen.wait()
