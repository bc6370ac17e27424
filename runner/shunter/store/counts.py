"""Counts the queue and the dead letters. These queries read every row that they count."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sqlalchemy import func, select

from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.records import Stage
from shunter.store.tables import outcomes, queue, starts, trains

_DEPTH_STATES = {
    Stage.STAGED: "staged",
    Stage.FUTURE: "scheduled",
    Stage.READY: "ready",
    Stage.SUSPECT: "ready",
    Stage.PARKED: "blocked",
    Stage.UNREADABLE: "unreadable",
    Stage.RUNNING: "running",
}
_WAITING_STATES = ("ready", "blocked", "unreadable")
# A busy train is at its rate most of the time, so what counts is the room that it has by an autoscaler's next look.
_RATE_LOOKAHEAD = 30.0

_now = select(NOW).scalar_subquery()  # read once, not for each row
_DEPTHS = select(
    queue.c.train,
    queue.c.stage,
    func.count(),
    func.count().filter(queue.c.due_at <= _now),
    func.count().filter(queue.c.direct),
    _now - func.min(queue.c.due_at),
).group_by(queue.c.stage, queue.c.train)
_DEAD_LETTERS = (
    select(outcomes.c.train, func.count())
    .where(outcomes.c.state == "failed", outcomes.c.closed_at.is_(None))
    .group_by(outcomes.c.train)
)
_recent_starts = select(func.coalesce(func.sum(starts.c.count), 0)).where(
    starts.c.train == trains.c.name, starts.c.at > _now + _RATE_LOOKAHEAD - trains.c.rate_seconds
)
_RULES = select(
    *trains.c["name", "renamed_to", "paused", "max_running", "rate_count"],
    _recent_starts.scalar_subquery().label("recent_starts"),
)


@dataclass
class TrainCount:
    depth: Counter[str] = field(default_factory=lambda: Counter(dict.fromkeys(_DEPTH_STATES.values(), 0)))
    oldest_age: float = 0  # of a job that is due and has not started
    dead_letters: int = 0
    slots_wanted: int = 0  # jobs that workers run, and those that lack only a free slot

    @property
    def waiting(self) -> int:
        """Jobs that are due and have not started."""
        return sum(self.depth[state] for state in _WAITING_STATES)


async def count_jobs(database: Database, *, may_take_long: bool) -> dict[str, TrainCount]:
    """For each train that has jobs. Jobs under an alias count for the train's own name."""
    async with database.reads.borrow(transaction=database.limits_only_transactions, long_running=may_take_long) as link:
        rules = {row.name: row for row in await link.sql.execute(_RULES)}
        depths = (await link.sql.execute(_DEPTHS)).all()
        dead_letters = (await link.sql.execute(_DEAD_LETTERS)).all()

    own_names = {name: rule.renamed_to for name, rule in rules.items() if rule.renamed_to}
    counts, direct_runs = defaultdict[str, TrainCount](TrainCount), Counter[str]()
    for train, stage, number, due, direct, age in depths:
        count = counts[name := own_names.get(train, train)]
        if (state := _DEPTH_STATES.get(stage)) is None:
            continue
        if stage == Stage.FUTURE and due:  # only a claim moves a job on when it falls due, and no worker may be up
            count.depth[state] += number - due
            state, number = "ready", due
        count.depth[state] += number
        if state in _WAITING_STATES:
            count.oldest_age = max(count.oldest_age, age)
        elif stage == Stage.RUNNING:
            direct_runs[name] += direct
    for train, number in dead_letters:
        counts[own_names.get(train, train)].dead_letters += number

    recent_starts = Counter[str]()
    for name, rule in rules.items():
        recent_starts[own_names.get(name, name)] += rule.recent_starts
    for name, count in counts.items():
        running, room = count.depth["running"] - direct_runs[name], math.inf
        if name in rules:
            rule = rules[name]
            by_concurrency = None if rule.max_running is None else rule.max_running - running
            by_rate = None if rule.rate_count is None else rule.rate_count - recent_starts[name]
            limits = (0 if rule.paused else math.inf, by_concurrency, by_rate)
            room = min(limit for limit in limits if limit is not None)
        count.slots_wanted = running + int(min(count.depth["ready"] + count.depth["unreadable"], max(room, 0)))
    return dict(counts)
