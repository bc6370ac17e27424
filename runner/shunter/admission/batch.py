"""Many independent enqueues, aged in item order."""

import asyncio
from collections.abc import Sequence

from shunter.admission.building import built
from shunter.admission.draft import Draft, read
from shunter.admission.enqueue import Admission
from shunter.admission.options import Options
from shunter.admission.pace import Pace
from shunter.admission.subjects import Turn
from shunter.catalog import TrainSpec
from shunter.errors import ShunterError
from shunter.jobs import Accepted, State
from shunter.principal import Caller
from shunter.store.intake import KeyTaken
from shunter.store.records import Origin

MAX_BATCH_ITEMS = 10_000
_HOOKS_AT_ONCE = 32

Result = Accepted | ShunterError


async def enqueue_batch(
    admission: Admission, train: TrainSpec, items: Sequence[tuple[object, Options] | ShunterError], caller: Caller
) -> list[Result]:
    drafts: list[Draft | ShunterError] = []
    pace = Pace()
    for item in items:
        try:
            if isinstance(item, ShunterError):
                raise item
            drafts.append(pace.lighten(await read(train, item[0], caller, item[1], Origin.ENQUEUE, admission.settings)))
        except ShunterError as refusal:
            admission.metrics.count_refusal(train.name, refusal)
            drafts.append(refusal.with_traceback(None))
        await pace.give_way()
    admitted = iter(await admit_in_order(admission, [draft for draft in drafts if isinstance(draft, Draft)]))
    return [next(admitted) if isinstance(draft, Draft) else draft for draft in drafts]


async def admit_in_order(admission: Admission, drafts: Sequence[Draft]) -> list[Result]:
    admit = _side_by_side if any(draft.train.has_hook for draft in drafts) else _in_one_go
    with admission.around_batch(drafts):
        results = await admit(admission, drafts)
    for draft, result in zip(drafts, results, strict=True):
        if isinstance(result, ShunterError):
            admission.metrics.count_refusal(draft.train.name, result)
    return results


async def _in_one_go(admission: Admission, drafts: Sequence[Draft]) -> list[Result]:
    """Without hooks, handing the jobs to the group commit in order is all it takes."""
    results: list[Result] = []
    pace = Pace()
    for draft in drafts:
        try:
            if draft.train.has_subject and draft.job.origin != Origin.SCHEDULE:
                await pace.give_way()
                async with built(draft):
                    pass
            results.append(Accepted(draft.job.id, State.QUEUED))
        except ShunterError as refusal:
            results.append(refusal)

    intake = admission.store.intake
    writes = {
        position: intake.add_together((draft.job,)) if draft.job.requeued_from else intake.add(draft.job)
        for position, draft in enumerate(drafts)
        if isinstance(results[position], Accepted)
    }
    repeats = []
    try:
        for position, write in writes.items():
            try:
                if await write is None and not drafts[position].job.requeued_from:
                    repeats.append(position)
            except KeyTaken:
                repeats.append(position)
            except ShunterError as refusal:
                results[position] = refusal
    finally:
        for write in writes.values():
            write.cancel()

    async def answer_repeat(position: int) -> None:
        try:
            draft = drafts[position]
            results[position] = await admission.repeats.earlier(draft.job) or await admission.commit(draft)
        except ShunterError as refusal:
            results[position] = refusal

    await asyncio.gather(*map(answer_repeat, repeats))
    return results


async def _side_by_side(admission: Admission, drafts: Sequence[Draft]) -> list[Result]:
    """Hooks end in any order, so the ages are allotted first."""
    for draft, age in zip(drafts, await admission.store.database.queue.reserve_seqs(len(drafts)), strict=True):
        draft.job = draft.job._replace(seq=age)
    results: dict[int, Result] = {}
    waiting, last_turn = enumerate(drafts), None

    async def admit_next_ones() -> None:
        nonlocal last_turn
        for position, draft in waiting:
            turn = last_turn = Turn(last_turn)
            try:
                results[position] = await admission.admit(draft, turn)
            except ShunterError as refusal:
                results[position] = refusal
            await turn.end()

    async with asyncio.TaskGroup() as group:
        for _ in range(min(_HOOKS_AT_ONCE, len(drafts))):
            group.create_task(admit_next_ones())
    return [results[position] for position in range(len(drafts))]
