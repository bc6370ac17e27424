"""The functions that an app calls when it starts and stops."""

import inspect
import logging
from collections.abc import Callable

from shunter.core.callables import is_generator, name_of, signature_of
from shunter.errors import ConfigurationError, NoDatabase

log = logging.getLogger("shunter")


def check_callback(callback: Callable[[], object]) -> None:
    if not callable(callback):
        raise ConfigurationError("on_startup and on_shutdown take a function, not the result of calling it.")
    if is_generator(callback):
        raise ConfigurationError(
            f"The callback {name_of(callback)} yields, so its body would never run. "
            "Split it into an on_startup and an on_shutdown callback."
        )
    if hasattr(callback, "__wrapped__"):  # its decorator may supply the arguments
        return
    try:
        signature_of(callback).bind()
    except TypeError:
        raise ConfigurationError(f"The callback {name_of(callback)} must take no arguments.") from None
    except ValueError:  # a built-in function that does not describe its parameters
        pass


async def run_callback(callback: Callable[[], object]) -> None:
    try:
        if inspect.isawaitable(result := callback()):
            await result
    except NoDatabase:
        log.warning("%s needs the database, so the rest of it is skipped here.", name_of(callback))
