"""When a schedule ticks. Times are seconds since the epoch."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import ClassVar
from zoneinfo import ZoneInfo

from cronsim import CronSim

from shunter.schedules.cron_text import six_fields

_MOST_MISSED_TICKS_WALKED = 2000
_NEVER = float("inf")


@dataclass(frozen=True)
class Every:
    seconds: float

    longest_step_back_waited_out: ClassVar[float] = 1.0  # after a longer one, the interval starts again

    @property
    def rule(self) -> str:
        return f"every {self.seconds}"

    def next_after(self, moment: float) -> float:
        return moment + self.seconds

    def latest(self, after: float, now: float) -> float:
        return after + max((now - after) // self.seconds, 1) * self.seconds


@dataclass(frozen=True)
class Cron:
    """As Debian's cron does when clocks change: a fixed time of day happens once, also if it is skipped or repeated."""

    text: str
    zone: ZoneInfo

    # When the clock is set back, ticks are not repeated. A longer step corrects a wrong clock, so they start again.
    longest_step_back_waited_out: ClassVar[float] = 3 * 3600.0

    @property
    def rule(self) -> str:
        return f"cron {self.text} {self.zone.key}"

    def next_after(self, moment: float) -> float:
        fields = six_fields(self.text)
        has_fixed_time = not (fields[1].startswith("*") or fields[2].startswith("*"))
        start = datetime.fromtimestamp(moment, self.zone)
        ticks = self._by_wall_clock(fields, start) if has_fixed_time else CronSim(" ".join(fields), start)
        # In a repeated hour, the next reading of the wall clock can lie in the past.
        return next((seconds for tick in ticks if (seconds := tick.timestamp()) > moment), _NEVER)

    def _by_wall_clock(self, fields: tuple[str, ...], start: datetime) -> Iterator[datetime]:
        """A repeated time comes at its first occurrence, and a skipped one as soon as the clocks have changed."""
        for reading in CronSim(" ".join(fields), start.replace(tzinfo=None)):
            tick = reading.replace(tzinfo=self.zone, fold=0)
            while tick.astimezone(UTC).astimezone(self.zone) != tick:
                tick = tick.replace(second=0) + timedelta(minutes=1)
            yield tick

    def latest(self, after: float, now: float) -> float:
        """The last tick up to `now`, given that there is one past `after`."""
        for _ in range(_MOST_MISSED_TICKS_WALKED):
            if (tick := self.next_after(after)) > now:
                return after
            after = tick
        return now


Timing = Every | Cron
