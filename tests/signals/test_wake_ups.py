import asyncio

from shunter import Settings
from shunter.store.dialects import database_for
from shunter.store.schema import migrate


async def test_on_sqlite_a_process_hears_a_wake_up_that_came_just_before_its_own(sqlite_url):
    sender, worker = (database_for(Settings(database_url=sqlite_url)) for _ in range(2))
    await migrate(worker)
    await sender.broadcast({"work"})
    await worker.broadcast({"work"})
    heard = asyncio.Queue()
    listening = asyncio.create_task(worker.listen(heard.put_nowait))
    try:
        assert await asyncio.wait_for(heard.get(), 5) == "work"
    finally:
        listening.cancel()
        await worker.close()
