"""Shunter: typed jobs over HTTP, one at a time per subject, on SQLite or Postgres."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shunter.app import App as App
    from shunter.core.jobs import Accepted as Accepted
    from shunter.core.jobs import Job as Job
    from shunter.core.jobs import State as State
    from shunter.core.options import Item as Item
    from shunter.core.principal import Authenticator as Authenticator
    from shunter.core.principal import Principal as Principal
    from shunter.core.principal import trusted as trusted
    from shunter.core.settings import Settings as Settings
    from shunter.errors import ChildFailed as ChildFailed
    from shunter.errors import Refused as Refused
    from shunter.errors import RetryAfter as RetryAfter
    from shunter.errors import ShunterError as ShunterError
    from shunter.execution.bus import TrainBus as TrainBus
    from shunter.execution.context import RunContext as RunContext
    from shunter.execution.context import SyncRunContext as SyncRunContext
    from shunter.execution.remote import Remote as Remote
    from shunter.hooks.context import enqueue_session as enqueue_session
    from shunter.schedules.shown import CallerSchedule as CallerSchedule
    from shunter.schedules.shown import CallerSchedulePage as CallerSchedulePage
    from shunter.trains.queue_context import QueueContext as QueueContext
    from shunter.trains.signal import Received as Received
    from shunter.trains.signal import Signal as Signal
    from shunter.trains.train import Backoff as Backoff
    from shunter.trains.train import Debounce as Debounce
    from shunter.trains.train import Inject as Inject
    from shunter.trains.train import NoInput as NoInput
    from shunter.trains.train import Train as Train

# Imported on first use, so that `shunter --help` does not load SQLAlchemy.
_HOMES = {
    "hooks.context": ("enqueue_session",),
    "trains.queue_context": ("QueueContext",),
    "core.options": ("Item",),
    "app": ("App",),
    "errors": ("ChildFailed", "Refused", "RetryAfter", "ShunterError"),
    "execution.bus": ("TrainBus",),
    "execution.context": ("RunContext", "SyncRunContext"),
    "execution.remote": ("Remote",),
    "core.jobs": ("Accepted", "Job", "State"),
    "core.principal": ("Authenticator", "Principal", "trusted"),
    "core.settings": ("Settings",),
    "schedules.shown": ("CallerSchedule", "CallerSchedulePage"),
    "trains.signal": ("Received", "Signal"),
    "trains.train": ("Backoff", "Debounce", "Inject", "NoInput", "Train"),
}

if not TYPE_CHECKING:
    __all__ = sorted(name for names in _HOMES.values() for name in names)

    def __getattr__(name):
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"shunter.{module}"), name)
        raise AttributeError(f"module 'shunter' has no attribute {name!r}")
