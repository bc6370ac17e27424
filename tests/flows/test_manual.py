"""docs/flows.md and examples/orders do what they say."""

import runpy
import shutil
import subprocess
import sys

import pytest

from shunter import Principal
from shunter.testing import sandbox
from tests.support.manual import blocks, imported
from tests.support.processes import ROOT

EXAMPLE = ROOT / "examples" / "orders"


async def test_the_pages_trains_work(monkeypatch):
    app, order = imported("docs/flows.md", monkeypatch).app, {"lines": [{"item": "tea"}]}
    async with sandbox(app) as queue:
        jobs = [await app.enqueue("orders.fulfil", order), await app.enqueue("orders.review")]
        jobs.append(await app.enqueue("orders.pack_what_there_is", {"lines": [{"item": ""}, {"item": "jam"}]}))
        await queue.drain(due_only=True)
        await app.signal(jobs[0].id, "approved", {}, principal=Principal("api_key:ada", ["manager"]))
        await app.signal(jobs[1].id, "withdrawn", {})
        await queue.drain()
        outputs = [(await app.job(job.id)).output for job in jobs]
    assert outputs == [["a parcel of tea"], "withdrawn", ["a parcel of jam"]]


async def test_the_examples_own_tests_pass(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    tests = [test for name, test in runpy.run_path(EXAMPLE / "test_orders.py").items() if name.startswith("test_")]
    del sys.modules["orders"]
    for test in tests:
        await test()
    assert len(tests) == 2


@pytest.mark.slow
def test_the_example_does_what_its_readme_shows(start, sqlite_url, tmp_path):
    shutil.copy(EXAMPLE / "orders.py", tmp_path)
    serve, calls = blocks(EXAMPLE / "README.md", "sh")
    server = start(*serve.split()[1:], cwd=tmp_path, api_keys=None, database_url=sqlite_url).ready()
    calls = calls.replace("localhost:8000", server.url).replace("curl", "curl --fail --noproxy '*'")
    printed = subprocess.check_output(["sh", "-ec", calls], cwd=tmp_path, text=True)
    assert '"kind":"signal"' in printed and '"output":[{"item":"tea"}]' in printed
