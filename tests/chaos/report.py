"""What a run went through, and what the checker made of it."""

import itertools
from collections import Counter

from tests.chaos.checker import CHECKS

_EXAMPLES = 5


def figures(history):
    jobs, runs = history.books.jobs, history.runs
    asked = history.of("asked")
    waits = sorted(
        history.events[place].at - history.events[history.asked[key]].at for key, place in history.accepted.items()
    )
    waits_for_signals = {(event.job, event.detail) for event in history.of("read")}
    return {
        "seconds": round(history.events[-1].at - asked[0].at) if asked else 0,
        "jobs accepted": len(history.accepted),
        "jobs by train": _tally(job.train for job in jobs),
        "jobs by end": _tally(map(_end_of, jobs)),
        "faults": _tally(event.detail for event in history.of("fault")),
        "requests refused by hooks": len(history.first_places("refused")),
        "requests past a tenant's limit": len(history.first_places("full")),
        "waits for signals": _tally("timed out" if "timeout" in what else "answered" for _, what in waits_for_signals),
        "requests repeated": _tally(event.detail for event in history.of("retried")),
        "runs": _tally(run.how for run in runs),
        "attempts reclaimed": sum(len(job.lost) for job in jobs),
        "runs fenced after a freeze": sum(run.fenced for run in runs),
        "jobs lost in failovers": len(history.losses.jobs),
        "runs undone by failovers": len(history.losses.undone),
        "runs with the new field": sum(event.detail == "de" for event in history.of("started")),
        "longest wait for a 202, s": round(max(waits, default=0), 1),
        "longest time with no start, s": _longest_gap(history.of("started")),
    }


def report(history, violations):
    lines = [f"{name:<31}{value}" for name, value in figures(history).items()]
    lines.append("")
    for check in CHECKS:
        found = violations.get(check, [])
        lines.append(f"{'FAILED' if found else 'ok':<8}{check.__name__.replace('_', ' ')}")
        lines += [f"          {violation}" for violation in found[:_EXAMPLES]]
        if len(found) > _EXAMPLES:
            lines.append(f"          and {len(found) - _EXAMPLES} more")
    return "\n".join(lines)


def _end_of(job):
    reason = job.error or job.cancel_reason
    return f"{job.state} ({reason})" if reason else job.state


def _tally(values):
    counts = Counter(values)
    return f"{counts.total()}: " + ", ".join(f"{count} {value}" for value, count in counts.most_common())


def _longest_gap(events):
    return round(max((later.at - earlier.at for earlier, later in itertools.pairwise(events)), default=0), 1)
