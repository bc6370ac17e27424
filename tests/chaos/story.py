"""A record and its books, written event by event, for testing the checker."""

from tests.chaos import checker
from tests.chaos.books import Books, Job
from tests.chaos.history import History
from tests.chaos.plan import Order
from tests.chaos.record import Event

FIRST, SECOND = 101, 102  # two workers


class Story:
    """A job's id is its key in capitals."""

    def __init__(self):
        self.orders, self.events, self.jobs, self.hook_rows, self.leftovers = [], [], {}, [], {}
        self.now = 0.0

    def note(self, kind, key="", attempt=0, pid=FIRST, detail="", job=None):
        self.now += 0.001
        detail = detail or ("en" if kind == "started" else "")
        self.events.append(Event(kind, self.now, key, job or key.upper(), attempt, pid, detail))

    def ask(self, key, train="keyed", subject="s", **options):
        self.orders.append(Order(key, train, subject, **options))
        self.note("asked", key, detail="en")

    def accept(self, *keys, **options):
        for key in keys:
            self.ask(key, **options)
            self.note("accepted", key)

    def run(self, key, attempt=1, pid=FIRST, how="returned"):
        self.note("started", key, attempt, pid)
        self.note("stopped", key, attempt, pid, how)

    def book(self, key, attempt=1, state="succeeded", job=None, **fields):
        train = next((order.train for order in self.orders if order.key == key), "plain")
        job = job or key.upper()
        self.jobs[job] = Job(job, key, train, state, attempt, attempt)._replace(**fields)

    def finish(self, *keys, attempt=1, pid=FIRST, **fields):
        for key in keys:
            self.run(key, attempt, pid)
            self.book(key, attempt, **fields)

    def failed_checks(self):
        books = Books(list(self.jobs.values()), self.hook_rows, self.leftovers)
        return set(checker.violations(History(self.orders, self.events, books)))
