from sqlalchemy import insert

from shunter.store.tables import reservations
from tests.support.waiting import eventually


async def test_a_reservation_that_a_failover_brought_back_is_released_and_a_held_one_is_kept(make_app):
    async with make_app(lease=2).running() as app, make_app().running() as other:
        own, others = app.runtime.store.reservations, other.runtime.store.reservations
        assert await own.reserve(b"held") and await own.reserve(b"released")
        await own.release(b"released")
        restored = insert(reservations).values(idempotency_key=b"released", worker=app.runtime.worker.id)
        await app.runtime.store.database.write(restored)
        await eventually(lambda: others.reserve(b"released"))
        assert not await others.reserve(b"held")
