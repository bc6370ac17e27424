"""Who may send a signal, and what is accepted. No worker runs, so every signal here is an early one."""

import asyncio
import logging
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr
from sqlalchemy import select

from shunter import Principal, Refused, Signal, trusted
from shunter.codec import show_input
from shunter.errors import (
    Forbidden,
    IdempotencyConflict,
    InputTooLarge,
    InvalidInput,
    InvalidRequest,
    InvalidState,
    JobNotFound,
    MustBeQueued,
    ShunterError,
    SignalNotFound,
    TooManySignals,
)
from shunter.store.tables import signals
from shunter.testing import sandbox

OWNER, STRANGER = Principal("user:owner"), Principal("user:stranger")
OPERATOR, MANAGER = Principal("user:operator", ["operator"]), Principal("user:manager", ["manager"])
OWNING_MANAGER = Principal(OWNER.id, ["manager"])


class Note(BaseModel):
    text: str = "fine"
    count: int = 0
    pin: SecretStr | None = Field(None, min_length=4)


async def not_their_own(principal, job):
    return principal.id != job.principal


def raises(error):
    def authorize(principal, job):
        raise error

    return authorize


noted = Signal("noted", Note)
approved = Signal("approved", Note, roles={"manager"})
seconded = Signal("seconded", Note, roles={"manager"}, authorize=not_their_own)
refused = Signal("refused", Note, authorize=raises(Refused("Not on Sundays.")))
broken = Signal("broken", Note, authorize=raises(KeyError("bug")))


@pytest.fixture
async def queue(app, database_url):
    @app.train("orders", signals=[noted, approved, seconded, refused, broken], aliases=["sales"])
    async def orders() -> None: ...

    async with sandbox(app, database_url=database_url, max_input_json_bytes=100) as queue:
        yield queue


@pytest.fixture
async def job(app, queue):
    return await app.enqueue("orders", principal=OWNER)


async def stored(app):
    return await app.runtime.store.database.read(select(signals).order_by(signals.c.seq, signals.c.number))


async def refusal_of(sending):
    try:
        await sending
    except ShunterError as error:
        return type(error)


async def test_who_may_send_is_decided_before_the_payload_is_read(app, job):
    senders = (OWNER, OPERATOR, MANAGER, OWNING_MANAGER, STRANGER, None)
    expected = {
        "noted": (None, None, Forbidden, None, JobNotFound, None),
        "approved": (Forbidden, Forbidden, None, None, JobNotFound, Forbidden),
        "seconded": (Forbidden, Forbidden, None, Forbidden, JobNotFound, Forbidden),
        "broken": (Forbidden, Forbidden, Forbidden, Forbidden, JobNotFound, Forbidden),
        "misspelt": (SignalNotFound, SignalNotFound, SignalNotFound, SignalNotFound, JobNotFound, SignalNotFound),
    }
    for name, refusals in expected.items():
        for sender, refusal in zip(senders, refusals, strict=True):
            assert await refusal_of(app.signal(job, name, {}, principal=sender)) is refusal, (name, sender)
            assert await refusal_of(app.signal(job, name, b"{", principal=sender)) is (refusal or InvalidInput)
    assert [(row.name, row.sender) for row in await stored(app)] == [
        (name, sender and sender.id)
        for name, refusals in expected.items()
        for sender, refusal in zip(senders, refusals, strict=True)
        if refusal is None
    ]


async def test_a_stranger_cannot_tell_a_job_from_none_even_after_its_end(app, job):
    await app.cancel(job.id)
    answers = set()
    for target, name in ((uuid4(), "noted"), (job, "noted"), (job, "approved"), (job, "misspelt")):
        with pytest.raises(JobNotFound) as refusal:
            await app.signal(target, name, principal=STRANGER)
        answers.add((refusal.value.detail, refusal.value.job_id))
    assert len(answers) == 1


async def test_authorize_may_say_why_and_a_trusted_scope_skips_it(app, job):
    with pytest.raises(Forbidden, match="Not on Sundays"):
        await app.signal(job, refused, principal=OWNER)
    with trusted("a migration"):
        await app.signal(job, refused)
        await app.signal(job, approved)
    assert len(await stored(app)) == 2


async def test_a_payload_follows_the_rules_and_the_cap_for_inputs(app, job):
    for given in (Note(text="hi"), {"text": "hi"}, b'\xef\xbb\xbf{"TEXT": "hi"}'):
        await app.signal(job.id, noted, given)
    assert [noted.codec.load(row.payload) for row in await stored(app)] == [Note(text="hi")] * 3
    for given, refusal in (
        ({"txet": "hi"}, InvalidInput),
        ({"count": "many"}, InvalidInput),
        ({"text": "x" * 100}, InputTooLarge),
        (Note(text="x" * 100), InputTooLarge),
    ):
        assert await refusal_of(app.signal(job, noted, given)) is refusal
    assert await refusal_of(app.signal(job, noted, idempotency_key="k" * 256)) is InvalidRequest
    assert len(await stored(app)) == 3


async def test_a_secret_in_a_payload_is_kept_but_never_shown(app, job, caplog):
    caplog.set_level(logging.DEBUG, "shunter")
    await app.signal(job, noted, {"pin": "hunter2"}, idempotency_key="k")
    shown = [await app.job(job.id)]
    for given in ({"pin": "hunter2", "count": "many"}, {"pin": "hunter3"}):
        with pytest.raises((InvalidInput, IdempotencyConflict)) as refusal:
            await app.signal(job, noted, given, idempotency_key="k")
        shown += [refusal.value, refusal.value.extras()]
    [row] = await stored(app)
    assert noted.codec.load(row.payload).pin.get_secret_value() == "hunter2"
    assert "hunter" not in repr([*shown, show_input(row.payload, None), caplog.text])


async def test_an_idempotency_key_belongs_to_its_sender_job_and_signal(app, job):
    other_job = await app.enqueue("sales", principal=OWNER)
    sends = [(job, noted, OWNING_MANAGER), (job, noted, OPERATOR), (job, noted, None)]
    sends += [(job, approved, OWNING_MANAGER), (other_job, noted, OWNING_MANAGER)]
    await asyncio.gather(*(app.signal(to, name, principal=by, idempotency_key="k") for to, name, by in sends * 4))
    assert len(await stored(app)) == len(sends)
    with pytest.raises(IdempotencyConflict):
        await app.signal(job, noted, {"count": 1}, idempotency_key="k")
    assert b'shunter_signals_sent_total{signal="noted",train="orders"} 4.0' in app.runtime.metrics.render()


async def test_an_ended_job_refuses_a_signal_but_not_a_repeat(app, queue, job):
    await app.signal(job, noted, b'{"text": "hi", "count": 1}', idempotency_key="k")
    await queue.drain()
    await app.signal(job, noted, b'{"count":1,"text":"hi"}', idempotency_key="k")
    for key in (None, "another"):
        with pytest.raises(InvalidState, match="has ended"):
            await app.signal(job, noted, idempotency_key=key)
    assert len(await stored(app)) == 1
    assert b'shunter_refusals_total{reason="invalid_state",train="orders"} 2.0' in app.runtime.metrics.render()


async def test_a_job_keeps_a_thousand_unread_signals_of_all_names_together(app, job):
    await app.signal(job, approved, principal=MANAGER)
    [first] = await stored(app)
    await app.runtime.store.database.write(signals.insert(), [first._asdict() | {"number": n} for n in range(2, 1000)])
    await app.signal(job, noted)
    with pytest.raises(TooManySignals, match="1000 signals"):
        await app.signal(job, noted)
    await app.signal(await app.enqueue("orders"), noted)


async def test_a_signal_does_not_start_a_delayed_job_early(app, queue):
    job = await app.enqueue("orders", delay=3600)
    await app.signal(job, noted)
    await queue.drain(due_only=True)
    assert (await app.job(job.id)).state == "queued"


async def test_a_train_with_signals_cannot_be_run_directly(app, queue):
    with pytest.raises(MustBeQueued):
        await app.run("orders")
