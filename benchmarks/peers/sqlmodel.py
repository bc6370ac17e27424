"""No queue library: a row and a job committed in one SQLModel session per request.

The job table has only a primary key and nobody is notified, so any real queue would cost more. Nothing runs its jobs.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID, uuid4

from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import Field, SQLModel, select
from sqlmodel.ext.asyncio.session import AsyncSession

from benchmarks.apps.drafts import Draft
from benchmarks.apps.workload import DATABASE_URL, TUNING, Order


class Job(SQLModel, table=True):
    id: UUID = Field(primary_key=True)
    input: str


class Adapter:
    def __init__(self) -> None:
        url = DATABASE_URL.replace("postgresql:", "postgresql+asyncpg:")
        self.engine = create_async_engine(url, pool_size=TUNING["connections"], max_overflow=0)

    async def install(self) -> None:
        async with self.running(worker=False), self.engine.begin() as connection:
            await connection.run_sync(SQLModel.metadata.create_all)

    @asynccontextmanager
    async def running(self, *, worker: bool) -> AsyncIterator[None]:
        yield
        await self.engine.dispose()

    async def enqueue(self, order: Order, idempotency_key: str | None = None) -> str:
        job_id = uuid4()
        async with AsyncSession(self.engine, expire_on_commit=False) as session:
            if TUNING["queries_first"]:
                (await session.exec(select(Draft).where(Draft.job_id == job_id))).first()
            session.add(Draft(job_id=job_id, customer=order.customer, cents=order.cents))
            session.add(Job(id=job_id, input=order.model_dump_json()))
            await session.commit()
        return str(job_id)
