"""Wherever Shunter takes a duration, it takes seconds or a `timedelta`."""

from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")

Duration = float | timedelta


def in_seconds(duration: T | timedelta) -> T | float:
    """Anything but a `timedelta` is returned as it is, for the caller to validate."""
    return duration.total_seconds() if isinstance(duration, timedelta) else duration
