import signal

import pytest

from tests.faults.support import exit_code, held
from tests.support.waiting import eventually
from tests.worker.support import ended, outcomes

pytestmark = pytest.mark.slow
LEASE = 3


async def test_only_the_jobs_that_kill_their_worker_fail(scene, database_url):
    async with scene.observer(database_url, lease=LEASE) as app:
        before = await app.enqueue("await", held("before"))
        killers = [await app.enqueue("poison", held("first"))]
        after = await app.enqueue("await", held("after"))
        worker = scene.spawn("worker", database_url, lease=LEASE)
        for attempt in (1, 2):
            await scene.saw(*(f"start {name} {attempt}" for name in ("before", "first", "after")))
            scene.release(f"first-{attempt}")
            assert await exit_code(worker) == -signal.SIGKILL
            worker.start()

        await eventually(lambda: any(event.endswith(" 3") for event in scene.events))
        killers.append(await app.enqueue("poison", held("second")))  # a fresh one, while a suspect runs
        scene.release("second-1", "second-2", "second-3", "before-3", "first-3", "after-3")

        async def all_ended():
            if worker.popen.poll() is not None:
                scene.release(*(f"{name}-{n}" for name in ("before", "first", "second", "after") for n in range(10)))
                worker.start()
            return all([(await app.job(job.id)).state.ended for job in (before, after, *killers)])

        await eventually(all_ended, 100)
        for job in (before, after):
            assert outcomes(await ended(app, job)) == ["lost", "lost", "succeeded"]
        for job in [await ended(app, killer) for killer in killers]:
            assert (job.error.code, outcomes(job)) == ("worker_lost", ["lost"] * 3)
