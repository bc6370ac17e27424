"""`.venv-peers`: the peers and this checkout of Shunter on one Python, with the same libraries."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
VENV = Path(os.environ.get("PEERS_VENV", ROOT / ".venv-peers"))
PYTHON = VENV / "bin" / "python"
REQUIREMENTS = ROOT / "benchmarks" / "peers" / "requirements.txt"
CONSTRAINTS = ROOT / "constraints.txt"
GRAPHILE_WORKER = "graphile-worker@0.17.3"  # the last release that runs on Node 20
PROJECTS = [ROOT, ROOT / "clients" / "python"]


def version_of(python: str | Path) -> tuple[int, ...]:
    """Empty for a pyenv shim whose version is not selected."""
    asked = subprocess.run([python, "-c", "import sys; print(*sys.version_info[:3])"], capture_output=True, text=True)
    return tuple(map(int, asked.stdout.split()))


def choose_python() -> str:
    """`$PYTHON`, or else one that Oban can run on, or else this one."""
    if chosen := os.environ.get("PYTHON"):
        return chosen
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [
        sys.executable,
        *(shutil.which(f"python3.{minor}") for minor in (12, 13, 14)),
        *map(str, sorted(pyenv.glob("versions/3.*/bin/python"))),
    ]
    return next((python for python in found if python and version_of(python) >= (3, 12)), sys.executable)


def import_path(checkout: Path) -> str:
    """A `PYTHONPATH` that puts this checkout's Shunter before the installed one."""
    return os.pathsep.join(str(checkout.resolve() / folder) for folder in ("runner", "api", "clients/python"))


def prepare_node() -> bool:
    """Install graphile-worker beside the other peers. False if there is no npm."""
    if not shutil.which("npm"):
        return False
    if not (stamp := VENV / GRAPHILE_WORKER).exists():
        options = ["--no-save", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(["npm", "install", f"--prefix={VENV}", *options, GRAPHILE_WORKER], check=True)
        stamp.touch()
    return True


def prepare_environment() -> None:
    """Build the environment, unless it was already built from the same Python and requirements."""
    python = choose_python()
    sources = [REQUIREMENTS, CONSTRAINTS, *(project / "pyproject.toml" for project in PROJECTS)]
    wanted = hashlib.sha256(b"".join([python.encode(), *(s.read_bytes() for s in sources if s.exists())])).hexdigest()
    stamp = VENV / "built-from"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing the peers into {VENV.name} ...", file=sys.stderr)
    if not PYTHON.exists() or version_of(PYTHON) != version_of(python):
        subprocess.run([python, "-m", "venv", "--clear", VENV], check=True)
    editable = [f"--editable={project}" for project in PROJECTS]
    pins = [f"--constraint={CONSTRAINTS}"] if CONSTRAINTS.exists() else []
    subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS, *pins, *editable], check=True)
    stamp.write_text(wanted)
