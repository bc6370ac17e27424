"""Deadlines that end the process even while a train holds the GIL.

faulthandler's timer runs in a C thread. When it fires, it prints every thread's stack and exits with status 1.
A process has only one such timer, so it is kept at the earliest of all owners' deadlines.
"""

import faulthandler
import os
import threading
import time
from collections.abc import Hashable

EXIT_UNSTOPPABLE = 70  # the status when Python code can still run, and ends the process before the deadline

_STDERR = 2  # sys.stderr may have been replaced by an object with no file behind it
_SHORTEST_DELAY = 0.001  # faulthandler refuses a delay of zero

_deadlines: dict[Hashable, float] = {}
_timer_at: float | None = None
_lock = threading.RLock()


def arm(owner: Hashable, at: float) -> None:
    """End the process when `time.monotonic()` reaches `at`. It replaces the owner's last deadline."""
    if _deadlines.get(owner) != at:
        with _lock:
            _deadlines[owner] = at
            _set_timer(min(_deadlines.values()))


def disarm(owner: Hashable) -> None:
    if owner in _deadlines:
        with _lock:
            _deadlines.pop(owner, None)
            _set_timer(min(_deadlines.values(), default=None))


def _set_timer(at: float | None) -> None:
    global _timer_at
    if at == _timer_at:
        return
    _timer_at = at
    if at is None:
        faulthandler.cancel_dump_traceback_later()
    else:
        faulthandler.dump_traceback_later(max(at - time.monotonic(), _SHORTEST_DELAY), exit=True, file=_STDERR)


def _stop_timer_before_fork() -> None:
    # The timer's thread does not exist in a child, which would wait for it for ever when it exits.
    _lock.acquire()
    _set_timer(None)


def _restart_timer_after_fork() -> None:
    _set_timer(min(_deadlines.values(), default=None))
    _lock.release()


def _forget_deadlines_in_child() -> None:
    global _lock
    _deadlines.clear()
    _lock = threading.RLock()


os.register_at_fork(
    before=_stop_timer_before_fork, after_in_parent=_restart_timer_after_fork, after_in_child=_forget_deadlines_in_child
)
