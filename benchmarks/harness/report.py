"""Results as text for the terminal and as a Markdown table."""

from collections.abc import Iterator, Sequence

from benchmarks.harness.rows import RATE, Figure, Result
from benchmarks.harness.systems import BARE, SHUNTER, SHUNTER_ON_SQLITE

NOTABLE_THEFT = 0.05
TIMES = "\N{MULTIPLICATION SIGN}"


def number(value: float) -> str:
    """Three significant digits, which is more than any run repeats."""
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{round(value, -3):,.0f}"


def amount(value: float, unit: str) -> str:
    return number(value) + (unit if unit == RATE else f" {unit}")


def times(ratio: float | None, result: Result) -> str:
    """A ratio, as a share where the goal is to lose little."""
    if ratio is None:
        return ""
    return f"{ratio:.0%}" if (result.row.goal or 1) < 1 else f"{number(ratio)}{TIMES}"


def goal(result: Result) -> str:
    row = result.row
    wanted = f"at most {amount(row.at_most, row.unit)}" if row.at_most else times(row.goal, result)
    return wanted + {True: ", met", False: ", missed", None: ""}[result.met()]


def share_of_ceiling(result: Result) -> str:
    if not (result.ceilings and SHUNTER in result.shunter):
        return ""
    share = result.shunter[SHUNTER].median / result.ceilings[BARE].median
    return f", of which Shunter reaches {share if result.row.unit.endswith(RATE) else 1 / share:.0%}"


def as_text(result: Result) -> str:
    return "\n".join(text_lines(result)) + "\n"


def text_lines(result: Result) -> Iterator[str]:
    def line(figure: Figure, remark: str = "") -> str:
        median = amount(figure.median, result.row.unit)
        spread = f"{number(min(figure.samples))} to {number(max(figure.samples))}"
        return f"  {figure.label:<24}{median:>11}{spread:>22}{figure.megabytes:>7.0f} MB   {remark}".rstrip()

    yield f"{result.row.name}: {result.row.title}" + (f" (goal: {wanted})" if (wanted := goal(result)) else "")
    for system in (SHUNTER, SHUNTER_ON_SQLITE):
        rivals = result.rivals_of(system)
        if figure := result.shunter.get(system):
            remarks = [f"{times(result.ratio(system), result)} against {rivals[0].label}"] if rivals else []
            yield line(figure, "; ".join(remarks))
        yield from map(line, rivals)
    yield from (line(figure, f"the ceiling{share_of_ceiling(result)}") for figure in result.ceilings.values())
    yield from (f"  {failure}" for failure in result.failures)
    if result.stolen > NOTABLE_THEFT:
        yield f"  The host kept back {result.stolen:.0%} of the processor time, so these figures are low and uneven."


def as_markdown(results: Sequence[Result], setup: str) -> str:
    lines = [
        "| Work | Shunter | Compared with | Ratio | Bare statements | Shunter on SQLite | Shunter's peak memory |",
        "|---|--:|---|--:|--:|--:|--:|",
        *(f"| {' | '.join(cells(result))} |" for result in results),
    ]
    return "\n".join([*lines, "", setup, ""])


def cells(result: Result) -> list[str]:
    unit = result.row.unit
    medians = {system: amount(figure.median, unit) for system, figure in result.shunter.items()}
    on_sqlite = medians.get(SHUNTER_ON_SQLITE, "")
    if ratio := result.ratio(SHUNTER_ON_SQLITE):
        on_sqlite += f" ({times(ratio, result)})"
    rivals = [f"{figure.label} {amount(figure.median, unit)}" for figure in result.rivals_of(SHUNTER)]
    megabytes = max((figure.megabytes for figure in result.shunter.values()), default=0)
    return [
        result.row.title,
        medians.get(SHUNTER, ""),
        ", ".join(rivals + [failure.partition(":")[0] for failure in result.failures]),
        times(result.ratio(), result),
        "".join(amount(figure.median, unit) for figure in result.ceilings.values()),
        on_sqlite,
        f"{megabytes:.0f} MB" if megabytes else "",
    ]
