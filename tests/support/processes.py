"""Real `shunter` processes, started from the repository's root so that `tests.apps.NAME:app` is found."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.postgres import free_port
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]

# Each key's text is its name with "-key" after it.
ROLES = {"alice": [], "bob": [], "crm": ["crm"], "operator": ["operator"], "metrics": ["metrics"]}
API_KEYS = [{"name": name, "key": f"{name}-key", "roles": roles} for name, roles in ROLES.items()]


def environment(**settings):
    """This process's environment, with only these `SHUNTER_*` settings. None leaves one out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SHUNTER_")}
    return inherited | {
        f"SHUNTER_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
        for name, value in settings.items()
        if value is not None
    }


class Process:
    """`Process(["serve", "tests.apps.basic:app"], log_file, database_url=...)`. Keywords are settings."""

    def __init__(self, arguments, log_file, *, env=None, cwd=ROOT, port=None, **settings):
        self.port, self.metrics_port = port or free_port(), free_port()
        self.url, self.metrics_url = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{self.metrics_port}"
        self._arguments = [*arguments, "--metrics-port", str(self.metrics_port)]
        if arguments[0] == "runner":  # its probes are on its own port
            self._arguments, self.metrics_url = [*arguments], self.url
        if arguments[0] in ("serve", "runner"):
            self._arguments += ["--port", str(self.port)]
        self._environment = environment(**{"api_keys": API_KEYS, **settings}) | (env or {})
        self._cwd = cwd
        self._log_file = log_file
        self._clients = {}
        self.start()

    def start(self):
        with self._log_file.open("ab") as log:
            command = [sys.executable, "-m", "shunter_api.cli", *self._arguments]
            self.popen = subprocess.Popen(command, env=self._environment, cwd=self._cwd, stdout=log, stderr=log)
        return self

    def ready(self):
        def is_ready():
            assert self.popen.poll() is None, f"The process exited:\n{self.log}"
            return self.probe("/readyz") == 200

        wait_for(is_ready, timeout=60)
        return self

    def probe(self, path):
        """The status on the metrics port, or None if nothing listens."""
        try:
            return self.client(None).get(self.metrics_url + path).status_code
        except httpx.TransportError:
            return None

    def metrics(self):
        return self.client(None).get(f"{self.metrics_url}/metrics").text

    def client(self, name="alice"):
        """An `httpx.Client` with that key, or with none."""
        if name not in self._clients:
            headers = {"Authorization": f"Bearer {name}-key"} if name else {}
            self._clients[name] = httpx.Client(base_url=self.url, headers=headers, timeout=70, verify=False)
        return self._clients[name]

    @property
    def log(self):
        return self._log_file.read_text()

    def signal(self, number):
        self.popen.send_signal(number)

    def terminate(self, timeout=60):
        """SIGTERM, and then the exit code."""
        self.signal(signal.SIGTERM)
        return self.popen.wait(timeout)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def close(self):
        self.kill()
        for client in self._clients.values():
            client.close()
