"""The Dockerfiles and the Compose file, as far as they can be run without a container engine."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import httpx
import pytest
import yaml

from tests.deploy.local import Container, ended, enqueue
from tests.deploy.tools import CHART, EXAMPLE, ROOT, run
from tests.support.postgres import free_port

COMPOSE = EXAMPLE / "compose.yaml"


def instructions(dockerfile, keyword):
    return re.findall(rf"^{keyword} (.*)", dockerfile.read_text(), re.MULTILINE)


def copied(dockerfile):
    """What it copies from its build context."""
    copies = [shlex.split(line) for line in instructions(dockerfile, "COPY") if not line.startswith("--from")]
    return {source for *sources, _ in copies for source in sources}


def test_the_build_context_holds_what_the_dockerfile_copies_and_no_more():
    patterns = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in patterns
    assert {pattern[1:] for pattern in patterns if pattern.startswith("!")} == copied(ROOT / "Dockerfile")


def test_the_example_has_what_its_dockerfile_copies():
    assert copied(EXAMPLE / "Dockerfile") <= {path.name for path in EXAMPLE.iterdir()}


@pytest.mark.parametrize("folder", [ROOT, EXAMPLE], ids=["base", "example"])
def test_images_run_as_the_user_that_the_chart_expects(folder):
    context = yaml.safe_load((CHART / "values.yaml").read_text())["defaults"]["podSecurityContext"]
    assert instructions(folder / "Dockerfile", "USER")[-1] == f"{context['runAsUser']}:{context['runAsGroup']}"


@pytest.mark.slow
def test_the_package_builds_from_what_the_dockerfile_copies(tmp_path):
    for name in copied(ROOT / "Dockerfile"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=tmp_path)

    chart_version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    with zipfile.ZipFile(tmp_path / f"dist/shunter-{chart_version}-py3-none-any.whl") as wheel:
        assert {"shunter/demo.py", "shunter_api/cli/__init__.py"} <= set(wheel.namelist())


@pytest.mark.slow
def test_the_compose_file_fits_the_compose_specification():
    assert "ok" in run(sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE)


@pytest.mark.slow
def test_the_compose_services_become_healthy_and_run_a_job(postgres_url, tmp_path, request):
    services = yaml.safe_load(re.sub(r"\$\{API_KEY:.*?\}", "the-key", COMPOSE.read_text()))["services"]
    entrypoint, port = json.loads(instructions(ROOT / "Dockerfile", "ENTRYPOINT")[-1]), free_port()

    for name in ("api", "worker"):
        service, local = services[name], {"0.0.0.0": "127.0.0.1", "8000": str(port), "9090": str(free_port())}
        command = [*entrypoint, *(local.get(word, word) for word in service["command"])]
        variables = service["environment"] | {"SHUNTER_DATABASE_URL": postgres_url}
        container = Container(command, variables, EXAMPLE, tmp_path / f"{name}.log")
        request.addfinalizer(container.kill)
        check = [sys.executable, *(word.replace("9090", local["9090"]) for word in service["healthcheck"]["test"][2:])]
        container.wait_until(lambda check=check: subprocess.run(check, capture_output=True).returncode == 0)

    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"Authorization": "Bearer the-key"}) as api:
        assert ended(api, enqueue(api, "orders.total", prices=["1.50", "2"]))["output"] == {"amount": "3.50"}
