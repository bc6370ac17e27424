"""How many direct runs this process has at once: per train, per principal and in all."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from shunter.catalog import TrainSpec
from shunter.principal import Principal
from shunter.settings import Settings


class Slots(ExitStack):
    """Closing it gives them back, in reverse."""

    waited = False

    @contextmanager
    def on_failure(self) -> Iterator[None]:
        """Give them back if the block raises."""
        try:
            yield
        except BaseException:
            self.close()
            raise


class RunLimits:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # A semaphore lives only while a run holds it or waits for it, so an idle principal costs no memory.
        self.semaphores: WeakValueDictionary[tuple[str, str], asyncio.Semaphore] = WeakValueDictionary()

    async def take(self, train: TrainSpec, principal: Principal | None) -> Slots:
        """Wait for the slots, in an order that all runs share."""
        per_principal = self._settings.per_principal_max_concurrent_run if principal else None
        wanted = (
            (("train", train.name), train.policy.max_concurrent_run),
            (("principal", principal.id if principal else ""), per_principal),
            (("global", ""), self._settings.global_max_concurrent_run),
        )
        slots = Slots()
        with slots.on_failure():
            for name, limit in wanted:
                if limit:
                    semaphore = self.semaphores.setdefault(name, asyncio.Semaphore(limit))
                    slots.waited |= semaphore.locked()
                    await semaphore.acquire()
                    slots.callback(semaphore.release)
        return slots
