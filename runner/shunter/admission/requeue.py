"""A new job from one that has ended: same owner, input and priority, through the hook and the key again."""

from uuid import UUID

from shunter.admission.draft import Draft, authorize, authorize_input, key_digest
from shunter.codec import TooLarge
from shunter.core.jobs import MAX_PRIORITY, new_job_id
from shunter.core.principal import Caller, stored_principal
from shunter.errors import InputTooLarge, InvalidState
from shunter.store.lookup import StoredJob
from shunter.store.records import NewJob, Origin
from shunter.trains.catalog import Catalog


async def draft_successor(catalog: Catalog, ended: StoredJob, asker: Caller, limit: int) -> Draft:
    """`limit` is the cap on a stored input."""
    old = ended.row
    if not ended.state.ended:
        raise InvalidState(f"The job is {ended.state}. Only one that has ended can be requeued.", job_id=old.id)
    train = catalog.find(old.train)
    # An operator needs no role of the train's here, since it gives no new input.
    checked = not (asker.principal and asker.principal.is_operator) and old.origin != Origin.SCHEDULE
    if checked:
        await authorize(train, asker)
    try:
        input, stored = train.input.reaccept(old.input, limit)
    except TooLarge as overflow:
        raise InputTooLarge(train.name, overflow.size, limit) from None
    if checked and train.authorizes_input:
        await authorize_input(train, asker, input)

    job = NewJob(
        new_job_id(),
        train.name,
        stored,
        old.principal,
        old.roles,
        min(old.priority, MAX_PRIORITY),
        idempotency_key=key_digest("", "", str(old.id)),  # so that asking twice gives one successor
        origin=Origin.SCHEDULE if old.origin == Origin.SCHEDULE else Origin.ENQUEUE,
        parent_id=old.parent_id,
        traceparent=asker.traceparent,
        requeued_from=UUID(int=old.id.int),
        model=train.input.fingerprint,
    )
    owner = Caller(stored_principal(old.principal, old.roles), asker.trust, old.parent_id, asker.traceparent)
    return Draft(train, owner, input, job)
