"""A process that a train forks, as `multiprocessing` does, starts without the command's signal handling and sockets.

Otherwise SIGTERM would not end the child and would shut the parent down, and the child would keep the port open.
"""

import os
import signal
import socket
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

_listeners: WeakSet[socket.socket] = WeakSet()
_original_handlers: dict[signal.Signals, Any] = {}
_masks: dict[int, Iterable[int]] = {}  # by thread, while it forks


def close_in_children(listener: socket.socket) -> None:
    """Children get neither this socket nor the connections that it has accepted."""
    _listeners.add(listener)


def restore_signals_in_children() -> None:
    """Children get the handlers that are installed now. Call it before installing the command's own."""
    _original_handlers.update({number: signal.getsignal(number) or signal.SIG_DFL for number in _STOP_SIGNALS})


def _block_signals() -> None:
    """A signal that reached the child before its handlers are restored would be passed to the parent's event loop."""
    _masks[threading.get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _masks.pop(threading.get_ident()))


def _reset_child() -> None:
    try:
        if _original_handlers:
            signal.set_wakeup_fd(-1)
        while _original_handlers:
            signal.signal(*_original_handlers.popitem())
        if ports := {listener.getsockname()[1] for listener in _listeners if listener.fileno() != -1}:
            _listeners.clear()
            _close_sockets_on(ports)
    finally:
        _unblock_signals()


def _close_sockets_on(ports: set[int]) -> None:
    """Each descriptor is pointed at /dev/null, so that its number is not reused while an object still holds it."""
    default_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(None)  # with a timeout, looking at a socket would make it non-blocking in the parent too
    with Path(os.devnull).open("rb") as nothing:
        for descriptor in [int(entry.name) for entry in Path("/dev/fd").iterdir()]:
            if _local_port(descriptor) in ports:
                os.dup2(nothing.fileno(), descriptor, inheritable=False)
    socket.setdefaulttimeout(default_timeout)


def _local_port(descriptor: int) -> int | None:
    with suppress(OSError):  # it is not a socket
        found = socket.socket(fileno=descriptor)
        try:
            if found.family in (socket.AF_INET, socket.AF_INET6) and found.type == socket.SOCK_STREAM:
                return int(found.getsockname()[1])
        finally:
            found.detach()
    return None


os.register_at_fork(before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_reset_child)
