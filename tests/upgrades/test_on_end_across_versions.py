"""`on_end` during a deploy, when only some processes can read a job's input."""

import pytest
from sqlalchemy import select, update

from shunter import Train
from shunter.store.tables import endings
from tests.support.waiting import eventually
from tests.upgrades.test_model_versions import LocalMail, Mail, let_two_hours_pass


@pytest.fixture
def told():
    return []


@pytest.fixture
def replica(make_app, told):
    def replica(model):
        app = make_app(poll_interval=0.05)

        @app.train("mail")
        class Send(Train[model, None]):
            async def run(self, input): ...

            async def on_end(self, input, job, ctx):
                told.append(input)

        return app

    return replica


async def cancel_a_job_of_the_new_version(replica):
    async with replica(LocalMail).running(worker=False) as new:
        await new.cancel((await new.enqueue("mail", {"to": "a", "locale": "de"})).id)
        await new.runtime.store.database.write(update(endings).values(due_at=0))


async def until_left(app):
    """Gives the number of tries that the call has used."""
    left = select(endings.c.tries).where(endings.c.due_at > 0, endings.c.worker.is_(None))
    [(tries,)] = await eventually(lambda: app.runtime.store.database.read(left))
    return tries


async def test_an_old_worker_leaves_on_end_to_one_that_can_read_the_input_and_uses_no_try(replica, told):
    await cancel_a_job_of_the_new_version(replica)
    async with replica(Mail).running() as old:
        assert (await until_left(old), told) == (0, [])
        async with replica(LocalMail).running():
            assert await eventually(lambda: told) == [LocalMail(to="a", locale="de")]


async def test_on_end_goes_without_the_input_once_its_model_is_no_longer_in_use(replica, told):
    await cancel_a_job_of_the_new_version(replica)
    async with replica(Mail).running(worker=False) as old:
        await let_two_hours_pass(old)
    async with replica(Mail).running():
        assert await eventually(lambda: told) == [None]
