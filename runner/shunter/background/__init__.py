"""Tools for work that goes on in the background: periodic steps, wake-ups, outages and shutdown."""

from shunter.background.outages import OUTAGE_RETRY, despite_outages
from shunter.background.periodic import PeriodicTask
from shunter.background.shutdown import Shutdown, ShuttingDown
from shunter.background.tasks import BackgroundTasks
from shunter.background.wakeup import Wakeup

Errands = BackgroundTasks
Service = PeriodicTask

__all__ = [
    "OUTAGE_RETRY",
    "BackgroundTasks",
    "Errands",
    "PeriodicTask",
    "Service",
    "Shutdown",
    "ShuttingDown",
    "Wakeup",
    "despite_outages",
]
