"""The built-in values that subclasses and other libraries' values stand for."""

import pathlib
from collections import Counter, UserString, abc
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from .document import Unwritable

_DRIVERS = ("asyncpg", "sqlite3")

# Each builds the plain type from a subclass, whose own methods may write it differently. The first match counts.
_BUILT_INS: dict[Any, Callable[[Any], Any]] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: bytes,
    bytearray: bytearray,
    memoryview: memoryview.tobytes,
    UserString: str,
    Decimal: Decimal,
    UUID: lambda value: UUID(int=value.int),
    datetime: lambda value: datetime.combine(datetime.date(value), datetime.timetz(value)),
    date: lambda value: date(value.year, value.month, value.day),
    time: lambda value: time(value.hour, value.minute, value.second, value.microsecond, value.tzinfo, fold=value.fold),
    timedelta: lambda value: timedelta.__add__(timedelta(), value),
    pathlib.Path: lambda value: value if type(value) is type(pathlib.Path()) else pathlib.Path(value),
    abc.Mapping: lambda value: dict(value.items()),
    frozenset: frozenset,
    abc.MappingView: list,
    abc.Set: set,
    tuple: tuple,
    abc.Sequence: list,
}


def as_built_in(value: Any) -> Any:
    """The built-in value that a subclass or a library's value stands for, or else the value itself.

    Libraries are recognised by what their values offer, so none is imported.
    """
    cls = type(value)
    if cls in _BUILT_INS and cls not in (memoryview, UserString):
        return value
    if columns := columns_of(value):
        return dict(zip(columns, value, strict=True))
    if hasattr(cls, "tolist") and cls is not memoryview:  # the arrays and scalars of numpy and its like
        return _from_array(value)
    if any(base.__name__ == "Promise" and base.__module__.startswith("django.") for base in cls.__mro__):
        return str(value)  # text that is translated when it is used
    return next((convert(value) for base, convert in _BUILT_INS.items() if isinstance(value, base)), value)


def _from_array(value: Any) -> Any:
    dtype = str(getattr(value, "dtype", ""))
    if dtype in ("datetime64[ns]", "timedelta64[ns]"):  # `tolist` would give a count of nanoseconds
        value = value.astype(dtype.replace("[ns]", "[us]"))
    plain = value.tolist()
    return float(plain) if type(plain) is type(value) else plain  # a long double gives itself


def columns_of(value: Any) -> list[str] | None:
    """The names in a database's row (asyncpg's, SQLAlchemy's or sqlite3's), or None for any other value."""
    cls = type(value)
    if hasattr(cls, "_fields") and hasattr(value, "_mapping"):
        columns = list(value._fields)
    elif any(base.__name__ in ("Record", "Row") and base.__module__.startswith(_DRIVERS) for base in cls.__mro__):
        columns = list(value.keys())
    else:
        return None
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise Unwritable((), f"A row has two columns named {repeated[0]}. Give each its own name")
    return columns
