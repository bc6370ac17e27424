"""A connection keeps each statement that it compiles, and a list of parameters makes a new one for every length."""

from collections.abc import Collection
from typing import TypeVar

T = TypeVar("T")


def padded(values: Collection[T]) -> list[T]:
    """The values for an `IN`, with the last repeated up to a power of two, so that there are few lengths."""
    given = list(values)
    return given + given[-1:] * ((1 << (len(given) - 1).bit_length()) - len(given))
