"""What a row is, and running one."""

import statistics
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.systems import BARE, SHUNTER, SHUNTER_ON_SQLITE, System
from benchmarks.harness.trial import Session, Trial, install
from tests.support.postgres import SLOW_FLUSH

Measure = Callable[[Trial], Iterable[float]]
Reading = tuple[float, float]  # a figure, and the peak memory behind it
Readings = Iterable[Sequence[Reading]]  # for each round, one for each row
Turns = Generator[bool, None, None]
RATE = "/s"


@dataclass(frozen=True)
class Row:
    name: str
    measure: Measure
    title: str
    unit: str
    peers: Sequence[System]
    baseline: tuple[str, Measure] | None
    goal: float | None
    at_most: float | None
    only_when_named: bool
    on_sqlite: bool
    slow_flush: bool = False


ROWS: dict[str, Row] = {}


def row(
    title: str,
    *,
    unit: str = RATE,
    peers: Sequence[System] = (),
    baseline: tuple[str, Measure] | None = None,
    goal: float | None = None,
    at_most: float | None = None,
    only_when_named: bool = False,
    on_sqlite: bool = True,
) -> Callable[[Measure], Measure]:
    """Register a function that is given a `Trial` on an empty database and yields a figure per round.

    It is run for Shunter on both databases and for each of `peers`, among which `BARE` is a ceiling and no rival.
    `goal` is how many times better Shunter should be than the best peer, or than `baseline`: a label and another such
    function, run on Shunter. `at_most` is a goal for the figure itself.
    More is better if `unit` ends in "/s", and otherwise less.
    """

    def register(measure: Measure) -> Measure:
        name = measure.__name__.replace("_", "-")
        ROWS[name] = Row(name, measure, title, unit, peers, baseline, goal, at_most, only_when_named, on_sqlite)
        return measure

    return register


def also_with_slow_flush(measure: Measure) -> Measure:
    """Put above `@row`. Registers it again, as NAME-slow, on a Postgres whose every flush takes 2 ms longer."""
    plain = ROWS[measure.__name__.replace("_", "-")]
    name, title = f"{plain.name}-slow", f"{plain.title}, 2 ms flush"
    ROWS[name] = replace(plain, name=name, title=title, on_sqlite=False, slow_flush=True)
    return measure


def rows_of(
    measure: Callable[[Trial], Readings], *rows: tuple[str, str, str], at_most: Mapping[str, float] | None = None
) -> None:
    """Register rows, each a name, a title and a unit, that share one measurement because it is slow to set up.

    `at_most` has the goals of those that have one, by name.
    """
    measured: dict[str, list[Sequence[Reading]]] = {}

    def register(place: int, name: str, title: str, unit: str) -> None:
        def pick(trial: Trial) -> list[float]:
            if trial.system.name not in measured:
                rounds = list(measure(trial))
                trial.check()
                measured[trial.system.name] = rounds
            figures, megabytes = zip(*(readings[place] for readings in measured[trial.system.name]), strict=True)
            trial.megabytes = max(megabytes)
            return list(figures)

        pick.__name__ = name
        row(title, unit=unit, at_most=(at_most or {}).get(name))(pick)

    for place, described in enumerate(rows):
        register(place, *described)


@dataclass(frozen=True)
class Figure:
    label: str
    samples: Sequence[float]
    megabytes: float

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass
class Result:
    row: Row
    shunter: dict[System, Figure] = field(default_factory=dict)
    rivals: dict[System, Figure] = field(default_factory=dict)  # the peers, or the baseline on each database
    ceilings: dict[System, Figure] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    failed: set[str] = field(default_factory=set)  # the names of those systems
    stolen: float = 0.0  # the share of processor time that a virtual machine's host kept back

    def rivals_of(self, system: System) -> list[Figure]:
        """What Shunter on that database is compared with, best first."""
        figures = [f for rival, f in self.rivals.items() if rival.on_sqlite == system.on_sqlite]
        return sorted(figures, key=lambda figure: figure.median, reverse=self.row.unit.endswith(RATE))

    def ratio(self, system: System = SHUNTER) -> float | None:
        """How many times better Shunter is than its best rival."""
        if system not in self.shunter or not (rivals := self.rivals_of(system)):
            return None
        ratio = self.shunter[system].median / rivals[0].median
        return ratio if self.row.unit.endswith(RATE) else 1 / ratio

    def met(self) -> bool | None:
        """Whether Shunter on Postgres met the goal, or None if this run cannot tell."""
        if self.row.at_most and SHUNTER in self.shunter:
            return self.shunter[SHUNTER].median <= self.row.at_most
        ratio = self.ratio()
        return ratio >= self.row.goal if ratio and self.row.goal else None


def run_row(row: Row, session: Session, systems: Sequence[System]) -> Result:
    """The contenders take turns, a round each, so that a slow minute on the machine falls on all of them."""
    result, before = Result(row), cpu_ticks()

    def contend(figures: dict[System, Figure], system: System, label: str, measure: Measure) -> Turns:
        trial, samples = Trial(session, system, row.name), []
        try:
            trial.start_from(install)
            for sample in measure(trial):
                samples.append(sample)
                yield True
            trial.check()
            figures[system] = Figure(label, samples, trial.megabytes)
        except BenchmarkError as error:
            result.failures.append(f"{label} failed: {error}")
            result.failed.add(system.name)
        finally:
            trial.database.drop()

    entries: list[tuple[dict[System, Figure], System, str, Measure]] = []
    for system in systems:
        if system == SHUNTER or (system == SHUNTER_ON_SQLITE and row.on_sqlite):
            entries.append((result.shunter, system, system.label, row.measure))
            if row.baseline:
                entries.append((result.rivals, system, *row.baseline))
        elif system in row.peers:
            entries.append((result.ceilings if system == BARE else result.rivals, system, system.label, row.measure))
    session.postgres.cluster.delay_flushes(SLOW_FLUSH if row.slow_flush else 0)
    with ExitStack() as stack:
        contenders = [stack.enter_context(closing(contend(*entry))) for entry in entries]
        while contenders:
            contenders = [contender for contender in contenders if next(contender, False)]
    busy, stolen = (now - then for now, then in zip(cpu_ticks(), before, strict=True))
    result.stolen = stolen / max(busy + stolen, 1)
    return result


def cpu_ticks() -> tuple[int, int]:
    """Processor time so far: used, and wanted but kept back by a virtual machine's host."""
    user, nice, system, _idle, _io, irq, soft_irq, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    return user + nice + system + irq + soft_irq, stolen
