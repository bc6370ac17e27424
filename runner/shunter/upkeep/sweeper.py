import asyncio
import logging

from shunter.settings import Settings
from shunter.store import Store
from shunter.store.lifecycle import verdict_on
from shunter.store.records import Action

log = logging.getLogger("shunter.upkeep")


class Sweeper:
    """Finishes what a process left half done when it died: staged jobs above all."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings

    async def step(self) -> float | None:
        stale = await self._store.lifecycle.stale_staged(self._settings.stale_staged_entry_timeout)
        if self._settings.promote_stale_staged_entries:
            swept = sum(await asyncio.gather(*(self._store.intake.confirm(job.seq) for job in stale)))
        else:
            swept = len(await self._store.lifecycle.settle([verdict_on(job, Action.CANCELLED) for job in stale]))
        if swept:
            verb = "Promoted" if self._settings.promote_stale_staged_entries else "Cancelled"
            log.warning("%s %d jobs that stayed staged past stale_staged_entry_timeout.", verb, swept)
        await self._store.lifecycle.free_closed_holds()
        await self._store.cluster.tidy_after_the_departed()
        return 0 if stale else None
