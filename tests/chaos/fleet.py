"""The processes and the database, what is done to them, and the supervisor that starts them again."""

import asyncio
import signal
import socket
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager

from shunter.worker.lease import EXIT_UNSTOPPABLE
from tests.chaos.plan import APIS, DATABASE, LEASE, WORKERS
from tests.chaos.record import VARIABLE
from tests.support.processes import Process

_SETTINGS = {"lease": LEASE, "shutdown_grace": 1, "stale_staged_entry_timeout": 5}
_TIME_TO_EXIT = 30
_CRASHES_IN_A_LOG = ("The background service", "Background work failed", "A request failed", "was never retrieved")


class Member:
    """One place in the fleet, which a succession of processes fills."""

    def __init__(self, name, process, record):
        self.name = name
        self.process = process
        self._record = record
        self._exit = self._watch()

    async def ready(self):
        """Starts a process whenever there is none."""
        while await asyncio.to_thread(self.process.probe, "/readyz") != 200:
            if self._exit.done():
                self._explain_exit()
                self._start()
            await asyncio.sleep(0.2)

    async def kill(self, seconds):
        self.process.signal(signal.SIGKILL)
        await self._replace(seconds)

    async def terminate(self, seconds):
        self.process.signal(signal.SIGTERM)
        await asyncio.wait([asyncio.wrap_future(self._exit)], timeout=_TIME_TO_EXIT)
        if not self._exit.done():
            self._surprise(f"was still there {_TIME_TO_EXIT} s after SIGTERM")
            self.process.signal(signal.SIGKILL)
        elif self._exit.result():
            self._explain_exit()
        await self._replace(seconds)

    async def freeze(self, seconds):
        self._record.note("frozen", pid=self.process.popen.pid)
        self.process.signal(signal.SIGSTOP)
        await asyncio.sleep(seconds)
        self.process.signal(signal.SIGCONT)
        self._record.note("thawed", pid=self.process.popen.pid)

    pause = freeze

    def close(self):
        if self._exit.done():
            self._explain_exit()
        self.process.close()
        self._exit.result()
        for line in self.process.log.splitlines():
            if any(words in line for words in _CRASHES_IN_A_LOG):
                self._surprise(f"logged: {line[:300]}")

    async def _replace(self, seconds):
        await asyncio.wrap_future(self._exit)
        await asyncio.sleep(seconds)
        self._start()

    def _start(self):
        self.process.start()
        self._exit = self._watch()

    def _watch(self):
        """On a thread, so that the record has the exit as soon as it happens."""
        popen, exit = self.process.popen, Future()
        exit.set_running_or_notify_cancel()

        def wait():
            code = popen.wait()
            self._record.note("gone", pid=popen.pid, detail=code)
            exit.set_result(code)

        threading.Thread(target=wait, daemon=True).start()
        return exit

    def _explain_exit(self):
        """A process may leave when it cannot stop a job in time, or finds no database as it starts."""
        code, last_words = self._exit.result(), self.process.log[-500:]
        if code != EXIT_UNSTOPPABLE and "Cannot reach the database" not in last_words:
            self._surprise(f"exited with {code}: {last_words}")

    def _surprise(self, what):
        self._record.note("surprise", detail=f"{self.name} {what}")


class Fleet:
    def __init__(self, members, cluster, record):
        self.urls = [members[name].process.url for name in APIS]
        self._members = members
        self._cluster = cluster
        self._record = record
        self._busy = defaultdict(asyncio.Lock)

    @classmethod
    @asynccontextmanager
    async def started(cls, app, database_url, cluster, record):
        with ExitStack() as stack:
            members = {}
            for name in APIS + WORKERS:
                command = ["worker" if name in WORKERS else "serve", app]
                if name == APIS[0]:  # the other also runs jobs, as it does by default
                    command.append("--no-worker")
                log, variables = record.path.with_name(f"{name}.log"), {VARIABLE: str(record.path)}
                process = Process(command, log, env=variables, database_url=database_url, **_SETTINGS)
                members[name] = Member(name, process, record)
                stack.callback(members[name].close)
                stack.enter_context(_reserved(process.port))
                stack.enter_context(_reserved(process.metrics_port))
            fleet = cls(members, cluster, record)
            await fleet.mend()
            yield fleet

    async def strike(self, fault, tasks):
        """Returns once the fault has begun. Faults overlap, but each target has one at a time."""
        await self._busy[fault.target].acquire()
        if fault.target != DATABASE:
            await self._members[fault.target].ready()
        self._record.note("fault", fault.target, detail=fault.kind)
        tasks.create_task(self._suffer(fault))

    async def mend(self):
        await asyncio.gather(*(member.ready() for member in self._members.values()))

    async def _suffer(self, fault):
        if fault.target == DATABASE:
            await asyncio.to_thread(self._cluster.stop, "immediate")
            with _reserved(self._cluster.port):
                await asyncio.sleep(fault.seconds)
                await asyncio.to_thread(self._cluster.start)
        else:
            member = self._members[fault.target]
            await getattr(member, fault.kind)(fault.seconds)
            await member.ready()
        self._busy[fault.target].release()


def _reserved(port):
    """Keeps a port from being given to a stranger while its server is down. The server can still bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return holder
