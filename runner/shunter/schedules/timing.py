"""When a schedule ticks. Times are seconds since the epoch."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MOST_MISSED_TICKS_WALKED = 2000
_NEVER = float("inf")


@dataclass(frozen=True)
class Every:
    seconds: float

    def next_after(self, moment: float) -> float:
        return moment + self.seconds

    def latest(self, after: float, now: float) -> float:
        return after + max((now - after) // self.seconds, 1) * self.seconds


@dataclass(frozen=True)
class Cron:
    """As Debian's cron does when clocks change: a fixed time of day happens once, also if it is skipped or repeated."""

    text: str
    zone: ZoneInfo

    def next_after(self, moment: float) -> float:
        ticks = CronSim(_SHORTHANDS.get(self.text.lower(), self.text), datetime.fromtimestamp(moment, self.zone))
        # In a repeated hour, the next reading of the wall clock can lie in the past.
        return next((seconds for tick in ticks if (seconds := tick.timestamp()) > moment), _NEVER)

    def latest(self, after: float, now: float) -> float:
        """The last tick up to `now`, given that there is one past `after`."""
        for _ in range(_MOST_MISSED_TICKS_WALKED):
            if (tick := self.next_after(after)) > now:
                return after
            after = tick
        return now
