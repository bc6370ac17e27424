"""Small helpers for the hot statements, which run inside the writer's transaction."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
from aiosqlite import Connection

AMONG = "IN (SELECT value FROM json_each(?))"
_MAX_PARAMETERS = 32_766


def listed(values: Iterable[object]) -> str:
    """The parameter of `AMONG`."""
    return msgspec.json.encode(list(values)).decode()


async def fetch(driver: Connection, statement: str, *parameters: object) -> list[Any]:
    return list(await driver.execute_fetchall(statement, parameters))


async def insert_rows(driver: Connection, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Many rows to a statement: `executemany` would fight the event loop for the GIL once for every row."""
    start = 0
    while start < len(rows):
        # Powers of two, so that few different statements have to be compiled.
        count = 1 << min(len(rows) - start, _MAX_PARAMETERS // len(rows[0]), 512).bit_length() - 1
        values = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        await fetch(driver, f"INSERT INTO {into} VALUES {values}", *chain.from_iterable(rows[start : start + count]))
        start += count


async def fetch_packed(driver: Connection, statement: str, *parameters: object) -> list[Any]:
    """The rows of a statement that gives them as one JSON array, for the same reason."""
    [(packed,)] = await fetch(driver, statement, *parameters)
    rows: list[Any] = msgspec.json.decode(packed)
    return rows
