"""The SDK installs and works by itself, with nothing of the server's."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[2] / "clients" / "python"
SHARED = "runner/shunter/codec/writing"
PROBE = """
import importlib.metadata, importlib.resources, json, sys
from shunter_client import Client
print(json.dumps({
    "output": Client(sys.argv[1], sys.argv[2]).run("orders.total", {"prices": ["1.50"]}),
    "typed": importlib.resources.files("shunter_client").joinpath("py.typed").is_file(),
    "installed": [each.name.lower() for each in importlib.metadata.distributions()],
    "requires": [each for each in importlib.metadata.requires("shunter-client") if "extra" not in each],
}))
"""


def run(*command, cwd, check=True):
    done = subprocess.run([str(part) for part in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def as_wheel(folder):
    run(sys.executable, "-m", "build", "--outdir", folder / "dist", PROJECT, cwd=folder)
    return next((folder / "dist").glob("*.whl")).as_uri()


def as_git_url(folder):
    repository = folder / "repository"
    shutil.copytree(PROJECT, repository / "clients" / "python", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(PROJECT.parents[1] / SHARED, repository / SHARED, ignore=shutil.ignore_patterns("__pycache__"))
    link = repository / "clients" / "python" / "shunter_client" / "writing"
    shutil.rmtree(link)
    link.write_text(f"../../../{SHARED}")  # as git on Windows checks a symbolic link out
    run("git", "init", cwd=repository)
    run("git", "add", ".", cwd=repository)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy", cwd=repository)
    return f"git+file://localhost{repository}#subdirectory=clients/python"  # older pips insist on a host


@pytest.mark.timeout(300)
@pytest.mark.parametrize("packaged", [as_wheel, as_git_url])
def test_the_client_installs_alone(packaged, server, tmp_path):
    source, programs = packaged(tmp_path), tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    install = [sys.executable, "-m", "pip", "--python", programs / "python", "install", "--no-compile"]
    run(*install, f"shunter-client @ {source}", cwd=tmp_path)

    found = json.loads(run(programs / "python", "-c", PROBE, server.url, server.key, cwd=tmp_path).stdout)
    assert found["output"] == {"amount": "1.50"}
    assert found["typed"]
    assert [each.partition(">")[0] for each in found["requires"]] == ["httpx", "pydantic"]
    assert not {"shunter", "fastapi", "sqlalchemy", "typer", "rich"} & set(found["installed"])
    assert "shunter-client[cli]" in run(programs / "shunterctl", "trains", cwd=tmp_path, check=False).stderr

    run(*install, f"shunter-client[cli] @ {source}", cwd=tmp_path)
    generated = run(programs / "shunterctl", "--url", server.url, "--api-key", server.key, "generate", cwd=tmp_path)
    assert "ORDERS_TOTAL" in generated.stdout
