"""The rows of the benchmark. Importing a module here registers its rows, which run in this order."""

from benchmarks.rows import against_peers, at_scale, executors, reading, sdk, soak

__all__ = ["against_peers", "at_scale", "executors", "reading", "sdk", "soak"]
