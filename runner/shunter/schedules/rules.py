"""A schedule's timing, from what a user gives and from the text that is stored."""

import math
import time
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSimError

from shunter.core.durations import Duration, in_seconds
from shunter.errors import InvalidRequest
from shunter.schedules.cron_text import check_steps
from shunter.schedules.timing import Cron, Every, Timing

SHORTEST_INTERVAL, LONGEST_INTERVAL = 0.01, 100 * 365 * 86_400
LONGEST_CRON_TEXT = 1000


def read_timing(cron: str | None, tz: str | ZoneInfo | None, every: Duration | None) -> Timing:
    """Raises InvalidRequest, with the reason."""
    if (cron is None) == (every is None):
        raise InvalidRequest("Give exactly one of cron and every.")
    if cron is not None:
        return _cron(cron, _zone(tz))
    if tz is not None:
        raise InvalidRequest("tz goes with cron.")
    seconds = in_seconds(every)
    if not (isinstance(seconds, int | float) and SHORTEST_INTERVAL <= seconds <= LONGEST_INTERVAL):
        raise InvalidRequest(f"every is a number of seconds, from {SHORTEST_INTERVAL} up to 100 years.")
    return Every(float(seconds))


@lru_cache(maxsize=4096)
def stored_timing(rule: str) -> Timing:
    """The timing whose `rule` this is."""
    kind, *words = rule.split()
    return Every(float(words[0])) if kind == "every" else Cron(" ".join(words[:-1]), ZoneInfo(words[-1]))


def _zone(tz: str | ZoneInfo | None) -> ZoneInfo:
    name = str(tz or "UTC").strip().replace(" ", "+")  # a query string turns the + of Etc/GMT+5 into a space
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidRequest(f"{str(tz)[:100]!r} is not a time zone such as Europe/Berlin.") from None


def _cron(text: str, zone: ZoneInfo) -> Cron:
    if len(text) > LONGEST_CRON_TEXT:
        raise InvalidRequest(f"cron is longer than {LONGEST_CRON_TEXT} characters.")
    cron = Cron(" ".join(text.split()), zone)
    try:
        check_steps(cron.text)
        first = cron.next_after(time.time())
    except (CronSimError, ValueError) as error:
        raise InvalidRequest(f"{text!r} is not cron text: {error}.") from None
    if math.isinf(first):
        raise InvalidRequest(f"{text!r} never comes.")
    return cron
