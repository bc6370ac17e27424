"""The rows of the benchmark. Importing a module here registers its rows, which run in this order."""

from benchmarks.rows import (
    against_peers,
    at_scale,
    commands,
    executors,
    features,
    fleets,
    inputs,
    reading,
    sdk,
    soak,
    workloads,
)

# What `--main` runs.
MAIN = [
    *("enqueue", "enqueue-slow", "enqueue-keys", "hook", "hook-query", "hook-batch", "sdk", "accept-nested"),
    *("drain", "subjects", "one-subject", "one-subject-slow", "latency", "latency-slow"),
    *("fleet-12x4", "fleet-12x4-slow", "fleet-4x100", "fleet-4x100-slow"),
    *("threads", "processes", "drain-old-snapshot", "worker-memory"),
]

__all__ = [
    "MAIN",
    "against_peers",
    "at_scale",
    "commands",
    "executors",
    "features",
    "fleets",
    "inputs",
    "reading",
    "sdk",
    "soak",
    "workloads",
]
