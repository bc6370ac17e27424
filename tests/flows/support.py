from pydantic import BaseModel

from shunter import Signal
from shunter.testing import sandbox


class Number(BaseModel):
    n: float = 0


go, stop = Signal("go", Number), Signal("stop", Number)


def in_sandbox(app):
    return sandbox(app, database_url=app.settings.database_url)


def with_double(app):
    @app.train("double")
    async def double(number: Number) -> float:
        if number.n < 0:
            raise ValueError("a private reason")
        return 2 * number.n

    return double


async def drained(app, *trains):
    """The job of each train, once a sandbox has run everything."""
    async with in_sandbox(app) as queue:
        accepted = [await app.enqueue(train) for train in trains]
        await queue.drain()
        return [await app.job(one.id) for one in accepted]
