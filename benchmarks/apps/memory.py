"""The memory of a measured process."""

import gc
from pathlib import Path


def settle_memory() -> None:
    """What the `shunter` command does once it has started, so that no peer is at a disadvantage."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)


def peak_megabytes(pid: int | str) -> float:
    """As Linux records it. `getrusage` will not do: a child's figure starts at its parent's."""
    return _megabytes(pid, "VmHWM:")


def resident_megabytes(pid: int) -> float:
    return _megabytes(pid, "VmRSS:")


def _megabytes(pid: int | str, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(field)[2].split()[0]) * 1024 / 1e6
