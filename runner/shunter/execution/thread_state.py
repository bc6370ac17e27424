"""What a job can leave behind on its thread, and must not hand to the next job."""

import ctypes
import logging
import sys
import threading
from typing import Any

log = logging.getLogger("shunter.worker")

# It returns a borrowed reference, so it is declared as an address: as `py_object`, ctypes would free the dict.
_state_of_this_thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))


class ThreadLocals:
    """Tells whether any `threading.local` has been used on the thread that made this object.

    Up to Python 3.12 each one adds a key to the thread's state dict. Where a trial shows that it does not, the answer
    is always yes, which is safe and costs a new thread for each job.
    """

    def __init__(self) -> None:
        self._state: dict[Any, Any] = ctypes.cast(_state_of_this_thread(), ctypes.py_object).value
        trial = threading.local()
        trial.used = True
        self._can_tell = self._has_key_of_a_local()

    def may_be_set(self) -> bool:
        return not self._can_tell or (bool(self._state) and self._has_key_of_a_local())

    def _has_key_of_a_local(self) -> bool:
        return any("local" in str(key) for key in list(self._state))


def close_django_connections() -> None:
    """Django closes a thread's connections, or returns them to its pool, only at the end of one of its own requests."""
    if (connections := getattr(sys.modules.get("django.db"), "connections", None)) is not None:
        try:
            if sys.modules["django.conf"].settings.configured:
                connections.close_all()
        except Exception:
            log.warning("Django's database connections could not be closed.", exc_info=True)
