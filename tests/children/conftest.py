import pytest

from shunter.maintenance.flow_ends import FlowEnds
from shunter.store.journal import Fence
from shunter.store.records import Action
from tests.store.conftest import Bench


def fence(job):
    return Fence(job.seq, job.id, job.attempt)


class Family(Bench):
    """Parents are jobs of the train `a`, and children are of `b` unless a test says otherwise."""

    def __init__(self, url):
        super().__init__(url)
        self.waits = self.store.child_waits
        self.catch_up = FlowEnds(self.store).catch_up

    async def parent(self, **fields):
        await self.add("a", **fields)
        [job] = await self.claim(1, trains=["a"])
        return job

    async def enqueue(self, parent, wait, count=1, **fields):
        children = [self.job(**{"train": "b", **fields}, parent_id=parent.id, awaited_by=wait) for _ in range(count)]
        await self.add_all(children)
        return [child.id for child in children]

    async def map(self, parent, count=1, key=b"map", stop_at_failure=True, **fields):
        wait = (await self.waits.open(fence(parent), key)).id
        children = await self.enqueue(parent, wait, count, **fields)
        await self.waits.seal(fence(parent), wait, children, stop_at_failure)
        return wait, children

    async def suspend(self, job):
        assert await self.end(job, Action.SUSPENDED, wait_kind="children", wait_name="b")

    async def children(self, slots=10):
        return sorted(await self.claim(slots, trains=["b"]))

    async def resumed(self):
        await self.catch_up()
        return [job.seq for job in await self.claim(trains=["a"])]

    async def states(self, ids):
        rows = [await self.store.lookup.by_id(job_id) for job_id in ids]
        return [job and (job.row.cancel_reason or job.state) for job in rows]


@pytest.fixture
async def family(database_url):
    family = Family(database_url)
    await family.declare("a", "b")
    yield family
    await family.database.close()
