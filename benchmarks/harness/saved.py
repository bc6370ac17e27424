"""Figures kept in a file, so that rows and systems can be measured apart and reported together."""

import json
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness.rows import ROWS, Figure, Result
from benchmarks.harness.systems import SYSTEMS

_GROUPS = ("shunter", "rivals", "ceilings")


def save(path: Path, result: Result, setup: str) -> None:
    """A system's new figure for a row replaces its old one. So does a failure."""
    saved = json.loads(path.read_text()) if path.exists() else {"rows": {}}
    row = saved["rows"].setdefault(result.row.name, {group: {} for group in _GROUPS})
    for group in _GROUPS:
        row[group] = {name: figure for name, figure in row[group].items() if name not in result.failed}
        row[group] |= {system.name: asdict(figure) for system, figure in getattr(result, group).items()}
    path.write_text(json.dumps(saved | {"setup": setup}, indent=1))


def load(path: Path) -> tuple[list[Result], str]:
    saved = json.loads(path.read_text())
    results = [Result(row) for name, row in ROWS.items() if name in saved["rows"]]
    for result in results:
        for group, figures in saved["rows"][result.row.name].items():
            getattr(result, group).update({SYSTEMS[name]: Figure(**figure) for name, figure in figures.items()})
    return results, saved["setup"]
