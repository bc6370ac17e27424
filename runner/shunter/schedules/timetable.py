"""The schedules that an app declares, checked before it starts."""

import math
import sys
import time
from dataclasses import dataclass, replace
from datetime import timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSimError

from shunter.errors import ConfigurationError, InvalidInput, ScheduleNotFound, TrainNotFound
from shunter.schedules.cron_text import check_steps
from shunter.schedules.timing import Cron, Every
from shunter.store.schedules import PRINCIPAL_PREFIX
from shunter.trains.catalog import NAME, Catalog
from shunter.trains.train import TrainName

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.01, 100 * 365 * 86_400


@dataclass(frozen=True)
class Schedule:
    name: str
    train: TrainName
    input: object
    timing: Cron | Every | None
    after: str | None
    dormant: bool

    @property
    def principal(self) -> str:
        return PRINCIPAL_PREFIX + self.name

    @property
    def rule(self) -> str:
        """When it ticks, as it is stored."""
        if isinstance(self.timing, Cron):
            return f"cron {self.timing.text} {self.timing.zone.key}"
        return f"every {self.timing.seconds}" if self.timing else f"after {self.after} {self.dormant}"

    def with_rule(self, rule: str) -> "Schedule":
        kind, *words = rule.split()
        if kind == "after":
            return replace(self, timing=None, after=words[0], dormant=words[1] == "True")
        timing = Every(float(words[0])) if kind == "every" else Cron(" ".join(words[:-1]), ZoneInfo(words[-1]))
        return replace(self, timing=timing, after=None, dormant=False)


class Timetable(dict[str, Schedule]):
    def add(
        self,
        name: str,
        train: TrainName,
        input: object,
        cron: str | None,
        every: float | timedelta | None,
        after: str | None,
        tz: str | ZoneInfo | None,
        dormant: bool,
    ) -> None:
        if not NAME.fullmatch(name):
            raise ConfigurationError(f"A schedule's name is up to 200 letters, digits and _ . : -, not {name!r}.")
        if name in self:
            raise ConfigurationError(f"There are two schedules named {name}.")
        if [cron, every, after].count(None) != 2:
            raise _wrong(name, "give exactly one of cron, every and after")
        if dormant and after is None:
            raise _wrong(name, "dormant needs after, to name the parent that may activate it")
        if tz is not None and cron is None:
            raise _wrong(name, "tz goes with cron")
        timing = _cron(name, cron, tz) if cron is not None else None if every is None else _every(name, every)
        self[name] = Schedule(name, train, input, timing, after, dormant)

    def find(self, name: str) -> Schedule:
        if name not in self:
            raise ScheduleNotFound
        return self[name]

    def check(self, catalog: Catalog) -> None:
        """What can only be judged once every train and schedule is declared."""
        for name, schedule in self.items():
            try:
                train = catalog.find(schedule.train)
                if not (schedule.dormant and schedule.input is None):
                    train.accept(schedule.input, sys.maxsize)
            except TrainNotFound:
                raise _wrong(name, f"there is no train {schedule.train!r}") from None
            except InvalidInput as error:
                raise _wrong(name, f"its input does not fit {train.name}: {error.detail}") from None
            line = [name]
            while (parent := self[line[-1]].after) is not None:
                if parent not in self:
                    raise _wrong(line[-1], f"there is no schedule {parent!r} for it to run after")
                if parent in line:
                    raise _wrong(name, f"it is in a cycle: {' after '.join([*line, parent])}")
                line.append(parent)


def _cron(name: str, text: str, tz: str | ZoneInfo | None) -> Cron:
    try:
        cron = Cron(" ".join(text.split()), ZoneInfo(str(tz or "UTC")))
        check_steps(cron.text)
        first = cron.next_after(time.time())
    except CronSimError as error:
        raise _wrong(name, f"{text!r} is not cron text: {error}") from None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise _wrong(name, f"{tz!r} is not a time zone such as Europe/Berlin") from None
    if math.isinf(first):
        raise _wrong(name, f"{text!r} never comes")
    return cron


def _every(name: str, every: float | timedelta) -> Every:
    seconds = every.total_seconds() if isinstance(every, timedelta) else every
    if not (isinstance(seconds, int | float) and _SHORTEST_INTERVAL <= seconds <= _LONGEST_INTERVAL):
        raise _wrong(name, f"every is a timedelta or a number of seconds, from {_SHORTEST_INTERVAL} up to 100 years")
    return Every(float(seconds))


def _wrong(name: str, problem: str) -> ConfigurationError:
    return ConfigurationError(f"The schedule {name} cannot work: {problem}.")
