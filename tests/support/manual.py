"""Reading the manual's pages, so that tests can run their examples and check their tables."""

import re
import sys
from types import ModuleType

from tests.support.processes import ROOT


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def table(page, heading):
    """The rows of the first table under a heading, as lists of cells."""
    section = (ROOT / page).read_text().partition(f"# {heading}\n")[2]
    rows = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows]


def imported(page, monkeypatch, name="example"):
    """A page's Python examples, as one module."""
    monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    exec("\n".join(blocks(page, "python")), vars(module))
    return module
