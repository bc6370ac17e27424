import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

from tests.support.databases import missing
from tests.support.postgres import free_port, private_folder, unprivileged
from tests.support.waiting import wait_for


@contextmanager
def pgbouncer(url, pool_size=3):
    """PgBouncer on loopback, in transaction mode. Gives the URL of the same database through it."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        missing("PgBouncer")
    target, port, folder = urlsplit(url), free_port(), private_folder("shunter-pgbouncer-")
    password = f"password='{unquote(target.password)}'" if target.password else ""
    (folder / "pgbouncer.ini").write_text(f"""
[databases]
pooled = host={target.hostname} port={target.port or 5432} dbname={target.path[1:]} user={target.username} {password}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {pool_size}
server_round_robin = 1
""")

    def listens():
        assert process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen([program, "--quiet", folder / "pgbouncer.ini"], **unprivileged())
    try:
        wait_for(listens)
        yield f"postgresql://anyone@127.0.0.1:{port}/pooled"
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)
