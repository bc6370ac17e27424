"""The run's own record. Every process appends to one file, which therefore has all events in their true order."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

VARIABLE = "CHAOS_RECORD"
UPGRADE_VARIABLE = "CHAOS_UPGRADED"  # names a file: if it exists, the process starts with the new release of the app


class Event(NamedTuple):
    """Callers write `asked`, `accepted`, `refused`, `full`, `retried`, `signalled`, `cancelling` and `cancelled`.

    Trains write `hooked`, `started`, `stepped`, `passed`, `given`, `stopped` and `ended`.
    Flows also write `sleeping`, `woke`, `listening`, `read` and `collected`.
    The fleet writes `fault`, `mended`, `frozen`, `thawed`, `gone` and `upgrading`.
    The database's faults write `clock`, `copying` and `promoting`. Anyone may write `surprise`.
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
        self.hold_flag = self.path.with_name("hold")  # while this file exists, some runs do not end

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
