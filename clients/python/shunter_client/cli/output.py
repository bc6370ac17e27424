"""Prints tables for a terminal, tab-separated lines for a pipe and JSON for scripts."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from shunter_client import Enqueued, Job, ShunterError

_UNBROKEN = ("id", "state", "age", "field")
_COLOURS = {"succeeded": "green", "failed": "red", "running": "cyan", "cancelled": "yellow"}


def printable(text: str) -> str:
    """Callers choose subject keys and messages, so none may move the cursor or start a line."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def print_json(value: object, *, indent: int | None = None) -> None:
    print(json.dumps(to_jsonable_python(value), indent=indent))


def result_json(result: Enqueued[Any] | ShunterError) -> dict[str, Any]:
    if isinstance(result, Enqueued):
        return {"id": result.id, "state": result.state}
    return {"error": {**result.problem, "code": result.code, "detail": result.detail}}


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


def complain(error: ShunterError, *, as_json: bool = False, about: str = "Error") -> None:
    if as_json:
        print(json.dumps(result_json(error)), file=sys.stderr)
    else:
        note(f"{about}: {error}" + (f" Job: {error.job_id}" if error.job_id else ""))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, show_header: bool = True) -> None:
    if not sys.stdout.isatty():
        for row in rows:
            print(*map(_cell, row), sep="\t")
        return
    cells = [[_cell(value) for value in row] for row in rows]
    used = [index for index in range(len(headers)) if not cells or any(row[index] for row in cells)]
    columns = [Column(headers[index].upper(), overflow="fold", no_wrap=headers[index] in _UNBROKEN) for index in used]
    grid = Table(*columns, box=None, pad_edge=False, show_header=show_header)
    for row in cells:
        grid.add_row(*(Text(row[index], _COLOURS.get(row[index], "")) for index in used))
    Console().print(grid)


def job_list(jobs: Iterable[Job[Any]]) -> None:
    when = _age if sys.stdout.isatty() else _cell  # an id and a whole time leave a terminal no room for the rest
    table(
        ["id", "train", "state", "age", "subject", "error"],
        (
            (job.id, job.train, job.state, when(job.created_at), job.subject_key, job.error and job.error.code)
            for job in jobs
        ),
    )


def job_details(job: Job[Any]) -> None:
    rows: list[tuple[str, object]] = []
    for name, value in job:
        if name in ("input", "output") and value is not None:
            rows.append((name, json.dumps(value, ensure_ascii=False)))
        elif name == "error" and job.error:
            rows.append((name, f"{job.error.code}: {job.error.message}"))
            rows.extend(("", line) for line in (job.error.traceback or "").splitlines())
        elif name == "progress" and job.progress:
            rows.append((name, f"{job.progress.done} of {job.progress.total or '?'}"))
        elif name == "attempts":
            rows.extend((f"attempt {each.attempt}", f"{each.outcome} on {each.host}") for each in job.attempts)
        elif name == "junctions":
            rows.extend(("junction", f"{each.name}: {each.state}") for each in job.junctions)
        elif value is not None and value is not False:
            rows.append((name, value))
    table(["field", "value"], rows, show_header=False)


def _age(moment: datetime) -> str:
    seconds = max(0, int((datetime.now(UTC) - moment).total_seconds()))
    size, unit = next(each for each in ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s")) if max(seconds, 1) >= each[0])
    return f"{seconds // size}{unit}"


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds").replace("+00:00", "Z")
    return "" if value is None else printable(str(value))
