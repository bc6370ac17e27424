"""The parts of the store, for one process."""

from shunter.metrics import Metrics
from shunter.store.assignments import Assignments
from shunter.store.bell import Bell
from shunter.store.database import Database
from shunter.store.intake import Intake
from shunter.store.journal import Journal
from shunter.store.lifecycle import Lifecycle
from shunter.store.lookup import Lookup
from shunter.store.members import Members
from shunter.store.models import Models
from shunter.store.reservations import Reservations
from shunter.store.schedules import StoredSchedules
from shunter.store.survey import Survey
from shunter.store.trains import Trains


class Store:
    def __init__(self, database: Database, metrics: Metrics, worker: str) -> None:
        self.database = database
        self.bell = Bell(database)
        self.intake = Intake(database, self.bell, metrics)
        self.lifecycle = Lifecycle(database, self.bell, metrics)
        self.lookup = Lookup(database)
        self.survey = Survey(database)
        self.journal = Journal(database)
        self.members = Members(database)
        self.trains = Trains(database, self.bell)
        self.schedules = StoredSchedules(database)
        self.models = Models(database)
        self.assignments = Assignments(database, worker)
        self.reservations = Reservations(database, worker)
