import asyncio
import math
import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from shunter.core.settings import Settings
from shunter.errors import ConfigurationError
from shunter.execution.failure import NotDelivered
from shunter.execution.host import Host
from shunter.execution.process.app_import import plan_import
from shunter.execution.process.handle import PoolProcess
from shunter.execution.relay.messages import encode
from shunter.execution.relay.worker_end import WorkerEnd, start_message
from shunter.execution.run import Run
from shunter.trains.spec import TrainSpec

_TIME_TO_STOP = 0.25  # between telling a train to stop and killing its process
_MOST_AT_START_UP = 4  # a container with little memory may see all of its host's CPUs


def available_cpus(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # there is no quota
        quota, period = map(int, quota_file.read_text().split())
        cpus = min(cpus, math.ceil(quota / period))
    return cpus


def pool_size(settings: Settings) -> int:
    return settings.worker_processes or available_cpus()


class ProcessPool:
    """It belongs to the event loop that made it. A process, once started, stays until it is killed or dies."""

    def __init__(self, app: Host) -> None:
        self.size = pool_size(app.settings)
        self.loop = asyncio.get_running_loop()
        self._app = app
        self._import_plan = msgspec.msgpack.encode(plan_import(app))
        self._turns = asyncio.Semaphore(self.size)
        self._processes: set[PoolProcess] = set()
        self._idle: list[PoolProcess] = []
        self._closed = False

    async def warm(self) -> None:
        """Raises ConfigurationError if the app cannot be loaded in another process."""
        while len(self._processes) < min(self.size, _MOST_AT_START_UP):
            self._idle.append(self._start())
        for process in self._idle.copy():
            await process.ready()

    async def execute(self, train: TrainSpec, stored_input: bytes, run: Run) -> bytes:
        run.note_waiting()
        async with self._turns:
            process = self._idle.pop() if self._idle and self._idle[-1].is_ready else await self._take()
            run.note_started()
            job = process.job = WorkerEnd(run, self._app.trains, process.calls.send)
            try:
                process.jobs.send(encode(start_message(train, stored_input, run, self._app.settings)))
                return await job.output(on_stop=lambda: self.loop.call_later(_TIME_TO_STOP, process.kill))
            finally:
                if job.stopping:  # even if the train has returned, its threads and children may not have
                    process.kill()
                    while not process.exited.done():
                        with suppress(asyncio.CancelledError):
                            await asyncio.wait([process.exited])
                process.job = None
                self._give_back(process)

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*(process.close() for process in self._processes))

    async def _take(self) -> PoolProcess:
        self._idle = sorted((one for one in self._idle if one.is_alive), key=lambda one: one.problem.done())
        try:
            process = self._idle.pop() if self._idle else self._start()
            await process.ready()
        except asyncio.CancelledError:
            self._idle.append(process)
            raise
        except (ConfigurationError, OSError) as error:
            raise NotDelivered(str(error)) from error
        return process

    def _give_back(self, process: PoolProcess) -> None:
        if process.is_alive:
            self._idle.append(process)
        elif not self._closed:
            with suppress(OSError):  # the next job tries again, and says what is wrong
                self._idle.append(self._start())

    def _start(self) -> PoolProcess:
        process = PoolProcess(self._import_plan)
        self._processes.add(process)
        process.exited.add_done_callback(lambda _: self._processes.discard(process))
        return process
