"""What a resumed job takes over from the failed one.

A wait for children whose outcome is kept is copied. Any other is not, so the replay enqueues its children again. It
finds those that stay by their idempotency keys, and the others give up theirs here, to be made anew.
"""

from collections.abc import Collection, Sequence
from uuid import UUID

from sqlalchemy import bindparam, func, insert, literal, select, update

from shunter.core.jobs import State
from shunter.store.child_waits import WaitResult, is_link_of_wait
from shunter.store.database import Database
from shunter.store.lifecycle import Lifecycle
from shunter.store.lookup import AnyRow
from shunter.store.pool import PooledConnection
from shunter.store.signals import copy_signals
from shunter.store.tables import child_links, child_waits, jobs, outcomes
from shunter.store.unwanted_children import PARENT_ENDED, cancel_children_of

_COPIED = [column for column in child_waits.c if column.name not in ("id", "seq", "due_at")]


async def cancel_remaining_children(database: Database, lifecycle: Lifecycle, failed: int) -> bool:
    """Gives whether any had yet to end."""
    waits = [row.id for row in await database.read(select(child_waits.c.id).where(child_waits.c.seq == failed))]
    return bool(waits and await cancel_children_of(database, lifecycle, waits))


async def has_lost_children(database: Database, failed: int) -> bool:
    """They may be pruned once the job is no dead letter any more."""
    is_gone = select(jobs.c.seq).where(jobs.c.seq == child_links.c.child).scalar_subquery().is_(None)
    lost = select(child_links.c.child).where(child_waits.c.seq == failed, is_link_of_wait(), is_gone)
    return bool(await database.read_by_index(lost.limit(1)))


async def take_over(link: PooledConnection, old_seq: int, new_seq: int) -> None:
    """In the commit that queues the new job."""
    kept_keys = set[bytes]()
    await copy_signals(link, old_seq, new_seq)
    waits = (await link.sql.execute(select(child_waits).where(child_waits.c.seq == old_seq))).all()
    if not waits:
        return
    kept, raising = [], []
    for wait in waits:
        if wait.result == WaitResult.ALL_ENDED or wait.key in kept_keys:
            kept.append(wait)
        elif wait.stop_at_failure:
            raising.append(wait.id)
    await _copy_waits(link, kept, old_seq, new_seq)
    await _free_keys(link, old_seq, raising)


async def _copy_waits(link: PooledConnection, waits: Sequence[AnyRow], old_seq: int, new_seq: int) -> None:
    if not waits:
        return
    copies = [{column.name: wait._mapping[column] for column in _COPIED} for wait in waits]
    for row in copies:
        row["result"] = row["result"] or WaitResult.ABANDONED.value  # the train cancelled it just before it failed
    await link.sql.execute(insert(child_waits).values(seq=literal(new_seq)), copies)
    copy = child_waits.alias("copy")
    copy_id = select(copy.c.id).where(copy.c.seq == new_seq, copy.c.key == child_waits.c.key).scalar_subquery()
    links = select(copy_id, *child_links.c["position", "child"]).select_from(child_waits, child_links)
    links = links.where(child_waits.c.seq == old_seq, is_link_of_wait(), copy_id.is_not(None))
    await link.sql.execute(insert(child_links).from_select(["wait", "position", "child"], links))


async def _free_keys(link: PooledConnection, old_seq: int, raising: Collection[int]) -> None:
    """Of the children that were cancelled with the job, and of those that would make one of its waits raise again."""
    old = select(jobs.c.id, func.coalesce(jobs.c.origin_id, jobs.c.id)).where(jobs.c.seq == old_seq)
    old_id, origin = (await link.sql.execute(old)).one()
    end = select(outcomes.c.seq).where(outcomes.c.seq == jobs.c.seq)
    was_cancelled = end.with_only_columns(outcomes.c.cancel_reason).scalar_subquery() == PARENT_ENDED
    freeing = update(jobs).values(idempotency_key=None)
    await link.sql.execute(freeing.where(jobs.c.parent_id == old_id, was_cancelled))

    # A job of somebody else's that a key led to keeps that key.
    makers = [origin, *await link.sql.scalars(select(jobs.c.id).where(jobs.c.origin_id == origin))]
    failed = (
        jobs.c.seq.in_(select(child_links.c.child).where(child_links.c.wait.in_(raising))),
        jobs.c.parent_id.in_(makers),
        end.with_only_columns(outcomes.c.state).scalar_subquery() != State.SUCCEEDED,
    )
    successor = end.with_only_columns(outcomes.c.requeued_as).scalar_subquery()
    requeued = select(jobs.c.idempotency_key, successor).where(*failed, successor.is_not(None))
    heirs = [
        {"key": key, "heir": await _last_successor(link, first)}
        for key, first in (await link.sql.execute(requeued)).all()
    ]
    await link.sql.execute(freeing.where(*failed))
    if heirs:  # an operator has already run these again, and the replay is to find those runs
        inheriting = update(jobs).where(jobs.c.id == bindparam("heir")).values(idempotency_key=bindparam("key"))
        await link.sql.execute(inheriting, heirs)


async def _last_successor(link: PooledConnection, job_id: UUID) -> UUID:
    following = select(outcomes.c.requeued_as).join(jobs, jobs.c.seq == outcomes.c.seq)
    while successor := await link.sql.scalar(following.where(jobs.c.id == job_id)):
        job_id = successor
    return job_id
