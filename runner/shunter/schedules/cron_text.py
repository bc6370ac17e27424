"""Reading cron text. cronsim parses it; this adds shorthands and wrapping ranges, and refuses misleading steps."""

import re
from functools import lru_cache

from cronsim import CronSimError
from cronsim.cronsim import Field

_SHORTHANDS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_VALUES = {
    Field.SECOND: range(60),
    Field.MINUTE: range(60),
    Field.HOUR: range(24),
    Field.DAY: range(1, 32),
    Field.MONTH: range(1, 13),
    Field.DOW: range(7),
}
_UNITS = dict(zip(Field, ("seconds", "minutes", "hours", "days", "months", "days"), strict=True))
_RANGE = re.compile(r"(\w+)-(\w+)(?:/0*([1-9]\d*))?", re.ASCII)
_STEP = re.compile(r"/(\d+)", re.ASCII)


@lru_cache(maxsize=4096)
def six_fields(text: str) -> tuple[str, ...]:
    """The fields as cronsim takes them, with the seconds first."""
    fields = _split(text)
    return tuple(",".join(_unwrapped(field, term) for term in fields[field].split(",")) for field in Field)


def check_steps(text: str) -> None:
    """A step starts again with each pass of its field, so `*/90` in the minutes would mean every hour."""
    for field, terms in zip(Field, _split(text), strict=True):
        for step in map(int, _STEP.findall(terms)):
            if step > (size := len(_VALUES[field])):
                unit = _UNITS[field]
                interval = f"days={30 * step}" if field == Field.MONTH else f"{unit}={step}"
                raise CronSimError(
                    f"/{step} does not mean every {step} {unit}, because that field starts again after {size}. "
                    f"For an interval, use every=timedelta({interval})"
                )


def _split(text: str) -> list[str]:
    fields = _SHORTHANDS.get(text.upper(), text.upper()).split()
    if len(fields) not in (5, 6):
        raise CronSimError("it needs five fields, or six with the seconds first")
    return fields if len(fields) == 6 else ["0", *fields]


def _unwrapped(field: Field, term: str) -> str:
    """A range that passes the end of its field, such as `SAT-SUN` or `22-2`, as a list of its values."""
    if not (match := _RANGE.fullmatch(term)) or (first := field.int(match[1])) <= (last := field.int(match[2])):
        return term
    values = _VALUES[field]
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)]  # a first day of 7 is Sunday, as 0 is
    return ",".join(map(str, wrapped[:: int(match[3] or 1)]))
