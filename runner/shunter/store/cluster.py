"""The former names of `store.members`, `store.trains`, `store.assignments` and `store.reservations`."""

from collections.abc import Sequence
from typing import NamedTuple

from shunter.store import declarations
from shunter.store.assignments import Assignments
from shunter.store.database import Database
from shunter.store.members import Member as Member
from shunter.store.members import Members
from shunter.store.reservations import Reservations
from shunter.store.trains import Trains, store_trains


class TrainRules(NamedTuple):
    name: str
    max_running: int | None
    rate_count: int | None
    rate_seconds: float | None
    at_most_once: bool
    holds_on_failure: bool
    has_on_end: bool


class Cluster:
    def __init__(
        self, database: Database, members: Members, trains: Trains, assignments: Assignments, keys: Reservations
    ) -> None:
        self._database = database
        self.members, self.set_paused, self.take_duty = members.all, trains.set_paused, assignments.take
        self.reserve, self.release = keys.reserve, keys.release

    async def declare(self, rules: Sequence[TrainRules]) -> None:
        declared = {declarations.DeclaredTrain(one.name, rules=declarations.TrainRules(*one[1:])) for one in rules}
        async with self._database.transaction() as link:
            await store_trains(self._database, link, declarations.LiveDeclarations(declared, set()))
