"""Bar charts as SVG paths, in a box that is one unit wide for each bar and 100 high."""

import math
from dataclasses import dataclass, field

BARS = 60
_SMALLEST_BAR = 4  # so that one failure among thousands still shows


@dataclass
class Series:
    """What became of the attempts in each bucket of time, oldest first."""

    succeeded: list[int] = field(default_factory=lambda: [0] * BARS)
    failed: list[int] = field(default_factory=lambda: [0] * BARS)
    retried: list[int] = field(default_factory=lambda: [0] * BARS)

    def add(self, bucket: int, succeeded: int, failed: int, retried: int) -> None:
        self.succeeded[bucket] += succeeded
        self.failed[bucket] += failed
        self.retried[bucket] += retried

    @property
    def throughput(self) -> "Chart":
        return Chart({"succeeded": self.succeeded})

    @property
    def failures(self) -> "Chart":
        return Chart({"failed": self.failed, "retried": self.retried})

    @property
    def failures_in_proportion(self) -> "Chart":
        """For a chart that shows no scale, where a stray retry among thousands must not look like an outage."""
        return Chart(self.failures.layers, least_top=max(self.succeeded) // 10)


class Chart:
    """The layers are stacked, the first at the bottom."""

    def __init__(self, layers: dict[str, list[int]], least_top: int = 1) -> None:
        self.layers = layers
        self.top = _round_up(max(least_top, *map(sum, zip(*layers.values(), strict=True))))

    def paths(self) -> dict[str, str]:
        floors, paths = [100.0] * BARS, {}
        for name, counts in self.layers.items():
            bars = []
            for place, count in enumerate(counts):
                if count:
                    height = max(100 * count / self.top, _SMALLEST_BAR)
                    bars.append(f"M{place}.1 {floors[place]:.0f}v-{height:.0f}h.8v{height:.0f}z")
                    floors[place] -= height
            paths[name] = "".join(bars)
        return paths


def _round_up(peak: int) -> int:
    """The top of the scale: a round number whose half, the middle label, is round too."""
    magnitude: int = 10 ** int(math.log10(max(peak, 1)))
    return next(step * magnitude for step in (2, 4, 6, 8, 10) if step * magnitude >= peak)
