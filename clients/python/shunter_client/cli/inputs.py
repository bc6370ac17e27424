"""Reads inputs from an argument, a file or stdin, in any Unicode encoding and with any line ending."""

import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import typer

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


@contextmanager
def opened(argument: str | None, file: Path | None) -> Iterator[io.TextIOBase]:
    if argument is not None and file is not None:
        raise typer.BadParameter("Give the input as an argument or with --file, not both.")
    if argument not in (None, "-") or (argument is None and file is None and sys.stdin.isatty()):
        yield io.StringIO(argument, newline=None)
        return
    with ExitStack() as stack:
        source: Any = stack.enter_context(file.open("rb")) if file and str(file) != "-" else sys.stdin.buffer
        stream = io.BufferedReader(source)
        # Windows tools write UTF-16, or UTF-8 with a byte-order mark. A byte that is not UTF-8 refuses its line alone.
        encoding = json.detect_encoding(stream.peek(4)[:4])
        try:
            yield io.TextIOWrapper(stream, encoding, "surrogateescape" if "utf-8" in encoding else "surrogatepass")
        except UnicodeDecodeError as error:
            raise typer.BadParameter(f"The input is not valid {encoding}: {error.reason}.") from None


def time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise typer.BadParameter(
            "Write a time such as 2030-01-31T09:00:00+01:00. Without an offset it is UTC."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def duration(text: str) -> float:
    """In seconds."""
    text = text.strip()
    number = text.rstrip("smhd")
    try:
        return float(number) * _UNITS[text.removeprefix(number)]
    except (ValueError, KeyError):
        raise typer.BadParameter("Write a number of seconds, or a duration such as 90s, 15m, 2h or 7d.") from None


def time_or_age(text: str) -> datetime:
    if age := re.fullmatch(r"(\d{1,5})([smhd])", text.strip()):
        return datetime.now(UTC) - timedelta(seconds=duration(age[0]))
    return time(text)
