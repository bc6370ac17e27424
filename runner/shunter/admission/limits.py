"""How many direct runs this process has at once: per train, per principal and in all."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary

from shunter.core.principal import Principal
from shunter.core.settings import Settings
from shunter.core.shares import SharedLimit, share_of
from shunter.trains.spec import TrainSpec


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
        # A run goes on after its caller has left, so the bound on open requests does not cover it.
        self._runs = SharedLimit(settings.max_waiting_requests, "max_waiting_requests")
        # A semaphore lives only while a run holds it or waits for it, so an idle principal costs no memory.
        self.semaphores: WeakValueDictionary[tuple[str, str], asyncio.Semaphore] = WeakValueDictionary()

    async def take(self, train: TrainSpec, principal: Principal | None) -> Slots:
        """Wait for the slots, in an order that all runs share."""
        who = principal.id if principal else ""
        of_train, in_all = train.policy.max_concurrent_run, self._settings.global_max_concurrent_run
        # A principal first waits for its own share of a limit, so its backlog never stands in front of other callers.
        wanted = (
            ((f"share of train {train.name}", who), share_of(of_train) if who and of_train else None),
            (("train", train.name), of_train),
            (("principal", who), self._settings.per_principal_max_concurrent_run if who else None),
            (("share of global", who), share_of(in_all) if who and in_all else None),
            (("global", ""), in_all),
        )
        slots = Slots()
        with slots.on_failure():
            if who:
                self._runs.take(who, 1)
                slots.callback(self._runs.give_back, who, 1)
            for name, limit in wanted:
                if limit:
                    semaphore = self.semaphores.setdefault(name, asyncio.Semaphore(limit))
                    slots.waited |= semaphore.locked()
                    await semaphore.acquire()
                    slots.callback(semaphore.release)
        return slots
