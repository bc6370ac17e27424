"""Matches the junctions that an attempt calls to those of the job's earlier attempts."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from shunter.execution.failure import JunctionMismatch
from shunter.execution.run import Junction, JunctionCall

# How long a call with unknown arguments waits for other calls to take the earlier junctions that are theirs.
_WAIT_IF_CONCURRENT, _WAIT_OTHERWISE = 3.0, 0.02


class EarlierJunction(NamedTuple):
    name: str
    occurrence: int
    digest: bytes | None
    result: bytes | None


class JunctionMatcher:
    def __init__(self, earlier: Iterable[EarlierJunction]) -> None:
        by_name: defaultdict[str, dict[int, EarlierJunction]] = defaultdict(dict)
        paths_with_results = set()
        for junction in earlier:
            same_name = by_name[junction.name]
            if junction.occurrence not in same_name or same_name[junction.occurrence].result is None:
                same_name[junction.occurrence] = junction
            if junction.result is not None:
                path = f"{junction.name}#{junction.occurrence}"
                while path and path not in paths_with_results:
                    paths_with_results.add(path)
                    path = path.rpartition("/")[0]
        self._names = {name: _SameName(name, same_name, paths_with_results) for name, same_name in by_name.items()}

    async def match(self, call: JunctionCall) -> Junction:
        same_name = self._names.get(call.name)
        return await same_name.match(call) if same_name else Junction(call.order)


class _SameName:
    """The earlier junctions of one name. Each is given to at most one call."""

    def __init__(self, name: str, earlier: dict[int, EarlierJunction], paths_with_results: set[str]) -> None:
        self._name = name
        self._free = {occurrence: earlier[occurrence].result for occurrence in sorted(earlier)}
        self._by_digest: defaultdict[bytes | None, deque[int]] = defaultdict(deque)
        for occurrence in self._free:
            self._by_digest[earlier[occurrence].digest].append(occurrence)
        # The digests that have a result, of their own or inside them, and that no call of this attempt has had yet.
        self._unseen = {
            junction.digest
            for occurrence, junction in earlier.items()
            if junction.digest is not None and f"{name}#{occurrence}" in paths_with_results
        }
        self._all_seen = asyncio.Event()
        self._was_used_once = len(earlier) == 1
        self._last_occurrence = max(earlier)
        self._calls = 0
        self._assumed_single_use = False

    async def match(self, call: JunctionCall) -> Junction:
        self._calls += 1
        if self._assumed_single_use:
            raise JunctionMismatch.of(self._name)
        self._unseen.discard(call.digest)
        if not self._unseen:
            self._all_seen.set()
        if (occurrence := self._first_that_fits(call.digest)) is not None:
            return Junction(occurrence, self._free.pop(occurrence))

        # The call is either new, or an earlier one whose arguments have changed.
        if self._unseen:
            await self._wait_for_other_calls(_WAIT_IF_CONCURRENT if call.concurrent else _WAIT_OTHERWISE)
        elif self._was_used_once and self._free:
            await asyncio.sleep(_WAIT_OTHERWISE)
        if self._was_used_once and self._calls == 1:
            self._assumed_single_use = bool(self._unseen)
            return Junction(*self._free.popitem())
        if self._unseen:
            raise JunctionMismatch.of(self._name)
        self._last_occurrence += 1
        return Junction(self._last_occurrence)

    def _first_that_fits(self, digest: bytes | None) -> int | None:
        """0.1.0 made no digests, so its junctions fit any call, and its runners' calls fit any junction."""
        if digest is None:
            return next(iter(self._free), None)
        fitting = [queue for queue in (self._by_digest.get(digest), self._by_digest.get(None)) if queue]
        return min(fitting, key=lambda queue: queue[0]).popleft() if fitting else None

    async def _wait_for_other_calls(self, patience: float) -> None:
        """Waits until every result has been taken, or none has been for `patience` seconds."""
        unseen_before = None
        while self._unseen and len(self._unseen) != unseen_before:
            unseen_before = len(self._unseen)
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await self._all_seen.wait()
