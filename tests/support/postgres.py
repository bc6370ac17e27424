"""A throwaway Postgres cluster on loopback, from the installed server binaries."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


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

    def __enter__(self):
        self.folder = private_folder("shunter-postgres-")
        self.data = self.folder / "data"
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
        with (self.data / "postgresql.conf").open("a") as conf:
            conf.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())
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

    def _run(self, program, *arguments):
        command = [server_binaries() / program, "-D", self.data, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **unprivileged())
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
