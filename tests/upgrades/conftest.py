import subprocess

import pytest

from tests.support.databases import missing
from tests.support.processes import ROOT

RELEASED = "f5334cf"  # 0.1.0


@pytest.fixture(scope="session")
def released_path(tmp_path_factory):
    """A PYTHONPATH under which `shunter` is the released code."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASED, "runner", "api"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"The commit {RELEASED}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return f"{folder}/runner:{folder}/api"


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/shunter.db"
    else:
        databases = request.getfixturevalue("postgres_databases")
        yield (url := databases.create(empty=True))
        databases.drop(url)
