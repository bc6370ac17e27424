"""Runs containers' commands as local processes, with their own environment and nothing else.

Only addresses change: ports become free ones on loopback, a Service's name becomes its pod's address, and a
volume becomes a folder.
"""

import base64
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from tests.deploy.tools import NAMESPACE, container_of, hooks_of, pod_of
from tests.support.postgres import free_port
from tests.support.waiting import wait_for


class Container:
    def __init__(self, command, variables, workdir, log_file):
        self._log_file = log_file
        image = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "HOME": str(workdir)}
        # Python would cache bytecode beside the trains, which a read-only root prevents harmlessly.
        variables = image | {"PYTHONDONTWRITEBYTECODE": "1"} | variables
        with log_file.open("wb") as log:
            self.popen = subprocess.Popen(command, env=variables, cwd=workdir, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log_file.read_text()

    def wait_until(self, condition):
        def holds():
            assert self.popen.poll() is None, self.log
            return condition()

        wait_for(holds, timeout=60)

    def succeeds(self, timeout=60):
        assert self.popen.wait(timeout) == 0, self.log

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Pod(Container):
    def __init__(self, item, ports, *container):
        super().__init__(*container)
        self.item = item
        self.ports = ports  # by name

    def url(self, port="http"):
        return f"http://127.0.0.1:{self.ports[port]}"

    def passes(self, probe):
        request = container_of(self.item)[f"{probe}Probe"]["httpGet"]
        with suppress(httpx.TransportError):
            return httpx.get(self.url(request["port"]) + request["path"], verify=False).status_code == 200
        return False

    def ready(self):
        self.wait_until(lambda: self.passes("startup") and self.passes("readiness"))
        assert self.passes("liveness")
        return self

    def terminate(self):
        self.popen.send_signal(signal.SIGTERM)

    def stops_in_time(self):
        self.succeeds(pod_of(self.item)["spec"]["terminationGracePeriodSeconds"])


class LocalCluster:
    """Installs a rendered release in Helm's order. `image` is the folder that stands for the image's /app."""

    def __init__(self, release, folder, trains, existing_secrets=None):
        self.release = release
        self.folder = folder
        self.image = folder / "image"
        self.image.mkdir()
        shutil.copy(trains, self.image / "trains.py")
        self.pods = {}
        self._started = []
        self._secrets = dict(existing_secrets or {})
        self._services = {item["metadata"]["name"]: free_port() for item in release.all("Service")}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self._started:
            pod.kill()
            print(pod.item["metadata"]["name"], pod.log, sep="\n")

    def install(self):
        self._create_secrets(hook="pre-install")
        for job in self.release.all("Job"):
            self.pods[job["metadata"]["name"]] = pod = self.start(job)
            pod.succeeds()
        self._create_secrets(hook="")
        deployments = [item for item in self.release.all("Deployment") if item["spec"].get("replicas") != 0]
        for pod in [self.start(item) for item in deployments]:
            self.pods[pod.item["metadata"]["name"]] = pod.ready()

    def start(self, item):
        container, name = container_of(item), item["metadata"]["name"]
        ports = {port["name"]: free_port() for port in container.get("ports", [])}
        if name in self._services:
            ports["http"] = self._services[name]
        arguments = {str(port["containerPort"]): str(ports[port["name"]]) for port in container.get("ports", [])}
        arguments["0.0.0.0"] = "127.0.0.1"
        command = [arguments.get(word) or self._resolve(word) for word in container["command"] + container["args"]]
        variables = {entry["name"]: self._value(entry, container) for entry in container.get("env", [])}
        log_file = self.folder / f"{name}-{len(self._started)}.log"
        self._started.append(Pod(item, ports, command, variables, self.image, log_file))
        return self._started[-1]

    def _create_secrets(self, hook):
        for secret in self.release.all("Secret"):
            if hook in hooks_of(secret):
                data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
                self._secrets[secret["metadata"]["name"]] = data

    def _value(self, entry, container):
        if "valueFrom" in entry:
            reference = entry["valueFrom"]["secretKeyRef"]
            return self._secrets[reference["name"]][reference["key"]]
        value = self._resolve(entry["value"])
        for mount in container["volumeMounts"]:
            (volume := self.folder / "volumes" / mount["name"]).mkdir(parents=True, exist_ok=True)
            value = value.replace(f"sqlite:///{mount['mountPath']}/", f"sqlite:///{volume}/")
        return value

    def _resolve(self, text):
        def address(match):
            (port,) = self.release.one("Service", match[1])["spec"]["ports"]
            assert port["port"] == int(match[2] or 80)
            return f"http://127.0.0.1:{self._services[match[1]]}"

        return re.sub(rf"http://([\w-]+)\.{NAMESPACE}\.svc(?::(\d+))?", address, text)


def enqueue(api, train, **input):
    answer = api.post(f"/v1/trains/{train}/enqueue", json=input)
    assert answer.status_code == 202, answer.text
    return answer.json()["id"]


def ended(api, job_id, state="succeeded"):
    job = api.get(f"/v1/jobs/{job_id}", params={"wait": 30}).json()
    assert job["state"] == state, job
    return job
