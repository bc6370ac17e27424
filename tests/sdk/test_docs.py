"""The examples in the SDK's pages work as they are written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import blocks

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("page", "language", "interpreter"),
    [
        ("docs/sdk.md", "python", [sys.executable, "-c"]),
        ("clients/python/README.md", "python", [sys.executable, "-c"]),
        pytest.param("docs/shunterctl.md", "sh", ["sh", "-ec"], marks=pytest.mark.slow),
    ],
)
def test_the_examples_run(server, tmp_path, page, language, interpreter):
    examples = blocks(page, language)
    assert examples
    environment = os.environ | {
        "SHUNTER_URL": server.url,
        "SHUNTER_API_KEY": server.operator_key,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    done = subprocess.run([*interpreter, "\n".join(examples)], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
