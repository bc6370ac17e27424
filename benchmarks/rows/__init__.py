"""The rows of the benchmark. Importing a module here registers its rows, which run in this order."""

from benchmarks.rows import (
    against_peers,
    at_scale,
    commands,
    executors,
    features,
    inputs,
    reading,
    sdk,
    soak,
    workloads,
)

__all__ = [
    "against_peers",
    "at_scale",
    "commands",
    "executors",
    "features",
    "inputs",
    "reading",
    "sdk",
    "soak",
    "workloads",
]
