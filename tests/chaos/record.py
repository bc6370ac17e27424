"""The run's own record. Every process appends to one file, which therefore has all events in their true order."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

VARIABLE = "CHAOS_RECORD"


class Event(NamedTuple):
    """Callers write `asked`, `accepted`, `refused`, `retried`, `cancelling` and `cancelled`.

    Trains write `hooked`, `started`, `stepped`, `passed`, `stopped` and `ended`.
    The fleet writes `fault`, `frozen`, `thawed` and `gone`. Anyone may write `surprise`.
    """

    kind: str
    at: float
    key: str = ""
    job: str = ""
    attempt: int = 0
    pid: int = 0
    detail: str = ""


class Record:
    def __init__(self, path):
        self.path = Path(path)

    def note(self, kind, key="", job="", attempt=0, *, pid=None, detail=""):
        event = Event(kind, time.monotonic(), key, str(job), attempt, pid or os.getpid(), str(detail))
        with self.path.open("ab", buffering=0) as file:
            file.write(b"\n" + json.dumps(event).encode())

    def read(self):
        events = []
        for line in self.path.read_bytes().splitlines():
            with suppress(ValueError):  # SIGKILL can cut a process's last line short
                events.append(Event(*json.loads(line)))
        return events
