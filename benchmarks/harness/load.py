"""HTTP load from wrk, which leaves nearly all of the machine to the server."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.apps.workload import API_KEY, json_around_number
from benchmarks.harness.processes import BenchmarkError

CONNECTIONS = 64


@dataclass(frozen=True)
class Load:
    accepted: list[str]
    next_number: int
    seconds: float


def post_orders(url: str, first: int, seconds: int, *, keys: bool) -> Load:
    """Post orders numbered from `first`. Any answer but a 202 spoils the measurement."""
    command = [
        *("wrk", "--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}s", "--timeout=30s"),
        *("--header", f"Authorization: Bearer {API_KEY}", "--header", "Content-Type: application/json"),
        *("--script", str(Path(__file__).with_name("enqueue.lua")), url),
        *("--", str(first), *json_around_number(), "keys" if keys else "no keys"),
    ]
    *lines, refusal, last = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    summary = json.loads(last)
    if summary["errors"]:
        raise BenchmarkError(f"{summary['errors']} requests failed. {refusal}")
    accepted = [line.removeprefix("accepted ") for line in lines if line.startswith("accepted ")]
    return Load(accepted, summary["next_number"], summary["seconds"])
