import subprocess
import sys


def test_making_an_app_loads_no_orm():
    program = "import shunter, sys; from shunter import *; App(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "shunter.app" in loaded
    assert not {"sqlmodel", "sqlalchemy.orm"}.intersection(loaded)
