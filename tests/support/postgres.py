"""A throwaway Postgres cluster on loopback, from the installed server binaries."""

import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

SLOW_FLUSH = 0.002  # a network disk, or a synchronous standby

# The two structs of preload.c.
_CONTROLS, _REPLACED = struct.Struct("qq"), struct.Struct("512sqq")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def reserved(port):
    """Keeps a port from being given to a stranger while its server is down. The server can still bind it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", port))
    return holder


def server_binaries():
    """The folder that holds `initdb`, or None."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    return installed[-1].parent if installed else None


def unprivileged():
    """Keywords for `subprocess`, since Postgres and PgBouncer refuse to run as root."""
    return {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}


def private_folder(prefix):
    folder = Path(tempfile.mkdtemp(prefix=prefix))
    if user := unprivileged().get("user"):
        shutil.chown(folder, user)
    return folder


class Cluster:
    """`with Cluster(max_connections=200) as cluster: cluster.url()`. Keywords are server settings."""

    def __init__(self, **settings):
        self.port = free_port()
        self.settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **settings}
        self._variables = {}

    def __enter__(self):
        self._prepare()
        self.start()
        return self

    def __exit__(self, *_):
        if (self.data / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self.folder / 'log'}")

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def replace_with(self, backup):
        """Take over the data of a stopped `Backup`. This server has to be stopped too."""
        shutil.rmtree(self.data)
        backup.data.rename(self.data)
        self._configure()

    def _prepare(self):
        self.folder = private_folder("shunter-postgres-")
        self.data = self.folder / "data"
        self._create()
        self._configure()

    def _create(self):
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")

    def _configure(self):
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())

    def _run(self, program, *arguments):
        command = [server_binaries() / program, "-D", self.data, *arguments]
        env = os.environ | self._variables
        done = subprocess.run(command, capture_output=True, text=True, env=env, **unprivileged())
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")


class Backup(Cluster):
    """A copy of a running cluster, with every commit from before it was begun. `start` gives it a port of its own."""

    def __init__(self, original):
        super().__init__(fsync="off")
        self._original = original

    def __enter__(self):
        self._prepare()
        return self

    def _create(self):
        self._run("pg_basebackup", f"--dbname={self._original.url()}", "--checkpoint=fast", "--no-sync")


class PreloadedCluster(Cluster):
    """A cluster whose flushes can be slowed and whose clock can be set. It needs Linux and a C compiler."""

    def __init__(self, *, power_cuts=False, **settings):
        """`power_cuts` allows `cut_power`, and makes every write to the WAL dearer."""
        super().__init__(fsync="on", wal_sync_method="fdatasync", **settings)
        self._power_cuts = power_cuts
        self._flush_delay = self._clock_offset = 0

    def delay_flushes(self, seconds):
        self._flush_delay = seconds
        self._write_controls()

    def step_clock(self, seconds):
        self._clock_offset += seconds
        self._write_controls()

    def cut_power(self, stall=0.5):
        """Stop the server, and lose what it wrote to the WAL and did not flush.

        The disk stalls first, which gives anything that does not wait for a flush the time to show itself.
        """
        usual = self._flush_delay
        self.delay_flushes(3600)
        time.sleep(stall)
        self.stop()
        self.delay_flushes(usual)
        for path, offset, replaced in reversed(list(self._unflushed_writes())):
            with path.open("r+b") as segment:
                segment.seek(offset)
                segment.write(replaced)
        (self.folder / "unflushed").write_bytes(b"")

    def _unflushed_writes(self):
        with (self.folder / "unflushed").open("rb") as log:
            while len(head := log.read(_REPLACED.size)) == _REPLACED.size:
                path, offset, length = _REPLACED.unpack(head)
                yield Path(path.rstrip(b"\0").decode()), offset, log.read(length)

    def _create(self):
        super()._create()
        library, source = self.folder / "preload.so", Path(__file__).with_name("preload.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", library, source, "-ldl"], check=True)
        self._variables = {"LD_PRELOAD": str(library)}
        for name in ("controls", "unflushed") if self._power_cuts else ("controls",):
            (self.folder / name).touch()
            shutil.chown(self.folder / name, self.folder.stat().st_uid)
            self._variables[f"PRELOAD_{name.upper()}"] = str(self.folder / name)
        self._write_controls()

    def _write_controls(self):
        with (self.folder / "controls").open("r+b") as controls:  # in place, since the server has it mapped
            controls.write(_CONTROLS.pack(round(self._flush_delay * 1e6), self._clock_offset))
