"""Keeps a long run of drafts from blocking the event loop, or filling the memory with parsed inputs."""

import asyncio
import time

from shunter.admission.draft import Draft

_SLICE_SECONDS = 0.002
_PARSED_BYTES = 256 * 1024  # of JSON, which may be twenty times as large once parsed


class Pacer:
    def __init__(self) -> None:
        self._slice_ends = time.monotonic() + _SLICE_SECONDS
        self._bytes = 0

    def drop_input_if_over_budget(self, draft: Draft) -> Draft:
        """Past the first few, a draft keeps only its stored input, which is parsed again if it is needed."""
        self._bytes += len(draft.job.input)
        if self._bytes > _PARSED_BYTES:
            draft.input = None
        return draft

    async def yield_if_due(self) -> None:
        if time.monotonic() > self._slice_ends:
            await asyncio.sleep(0)
            self._slice_ends = time.monotonic() + _SLICE_SECONDS
