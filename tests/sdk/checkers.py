"""Runs mypy and pyright as a user of the installed SDK would. Each gives the numbers of the lines it rejects."""

import json
import re
import subprocess
import sys


def mypy(file):
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", file.name]
    report = subprocess.run(command, cwd=file.parent, capture_output=True, text=True)
    assert report.returncode in (0, 1), report
    return {int(line) for line in re.findall(r"^\S+:(\d+): error", report.stdout, re.MULTILINE)}


def pyright(file):
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, file.name]
    report = json.loads(subprocess.run(command, cwd=file.parent, capture_output=True, text=True).stdout)
    assert report["summary"]["filesAnalyzed"] >= 1
    return {each["range"]["start"]["line"] + 1 for each in report["generalDiagnostics"] if each["severity"] == "error"}


def marked_lines(file):
    return {number for number, line in enumerate(file.read_text().splitlines(), 1) if line.endswith("# rejected")}
