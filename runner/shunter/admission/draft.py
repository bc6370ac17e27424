"""From what a caller gave to a job that could be written: authorize, size, parse, stored size."""

import hashlib
import inspect
import logging
from dataclasses import dataclass
from typing import Any

from shunter.codec import TooLarge
from shunter.core.jobs import new_job_id
from shunter.core.options import Options
from shunter.core.principal import Caller, Principal
from shunter.core.settings import Settings
from shunter.errors import Forbidden, InputTooLarge, Refused, Unavailable
from shunter.store.records import NewJob, Origin
from shunter.trains.spec import TrainSpec

log = logging.getLogger("shunter.admission")


@dataclass(slots=True)
class Draft:
    train: TrainSpec
    caller: Caller
    input: Any  # set to None where the draft has to wait, since it may be far larger than its JSON
    job: NewJob
    alias_keys: tuple[bytes, ...] = ()  # its idempotency key, as it is stored under the train's other names

    @property
    def idempotency_keys(self) -> tuple[bytes, ...]:
        return (self.job.idempotency_key, *self.alias_keys) if self.job.idempotency_key else ()


async def authorize(train: TrainSpec, caller: Caller) -> None:
    roles, principal = train.policy.roles, caller.principal
    if not (roles or train.authorizes or train.authorizes_input) or caller.is_trusted:
        return
    if principal is None:
        raise Forbidden(f"{train.name} needs a principal, or a trusted scope.")
    if roles and not principal.has_any(roles):
        raise Forbidden(f"{principal.id} has none of the roles that {train.name} asks for.")
    if train.authorizes:
        await _ask(train, "authorize", principal)


async def authorize_input(train: TrainSpec, caller: Caller, input: object) -> None:
    if caller.principal and not caller.is_trusted:
        await _ask(train, "authorize_input", caller.principal, input)


async def read(
    train: TrainSpec, given: object, caller: Caller, options: Options, origin: Origin, settings: Settings
) -> Draft:
    """`given` is JSON as bytes, an instance of the train's model, or anything that can be written as JSON."""
    try:
        if type(given) is bytes or not isinstance(given, train.input_model):
            input, stored = train.input.accept(_under_cap(train, given, settings), settings.max_stored_input_bytes)
        else:
            input, stored = train.input.accept_instance(given, settings.max_stored_input_bytes)
            if len(stored) > settings.max_input_json_bytes:  # otherwise its JSON, which is no longer, need not be made
                _under_cap(train, given, settings)
    except TooLarge as overflow:
        _under_cap(train, given, settings)
        raise InputTooLarge(train.name, overflow.size, settings.max_stored_input_bytes) from None
    if train.authorizes_input:
        await authorize_input(train, caller, input)

    owner, roles = (caller.principal.id, caller.principal.stored_roles) if caller.principal else (None, None)
    priority, scheduled_at, delay, key = options
    # Stored under the name that was called, because a replica that knows only that name looks for it there.
    digest = None if key is None else key_digest(owner or "", train.called_as, key)
    job = NewJob(
        new_job_id(), train.name, stored, owner, roles, priority, scheduled_at, delay, digest, origin,
        caller.parent_id, caller.traceparent, model=train.input.fingerprint,
    )  # fmt: skip
    draft = Draft(train, caller, input, job)
    if key is not None and train.aliases:
        draft.alias_keys = tuple(key_digest(owner or "", name, key) for name in train.names if name != train.called_as)
    return draft


def _under_cap(train: TrainSpec, given: object, settings: Settings) -> bytes:
    if len(body := train.input.as_json(given)) > settings.max_input_json_bytes:
        raise InputTooLarge(train.name, len(body), settings.max_input_json_bytes)
    return body


def key_digest(*parts: str) -> bytes:
    """Only the last part may hold a NUL, so different parts never join to the same text."""
    return hashlib.sha256("\0".join(parts).encode("utf-8", "surrogatepass")).digest()[:16]


async def _ask(train: TrainSpec, method: str, principal: Principal, *arguments: object) -> None:
    try:
        allowed = getattr(train.cls, method)(principal, *arguments)
        if inspect.isawaitable(allowed):
            allowed = await allowed
    except (Forbidden, Unavailable):
        raise
    except Refused as refusal:
        raise Forbidden(str(refusal)) from refusal
    except Exception:
        log.warning("%s of %s raised, so the caller is refused.", method, train.name, exc_info=True)
        allowed = False
    if not allowed:
        raise Forbidden(f"{train.name} does not allow this for {principal.id}.")
