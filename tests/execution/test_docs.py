import pytest

from tests.support.manual import blocks


@pytest.mark.slow
def test_the_example_runs(start, sqlite_url, tmp_path):
    (example,) = blocks("docs/executors.md", "python")
    (tmp_path / "trains.py").write_text(example)
    shared = {"cwd": tmp_path, "runner_key": "one key for both"}
    runner = start("runner", "trains:app", env={"GPU_URL": "http://127.0.0.1:8001"}, **shared)
    server = start("serve", "trains:app", env={"GPU_URL": runner.url}, database_url=sqlite_url, **shared)
    runner.ready()
    client = server.ready().client()
    assert client.post("/v1/trains/puzzles.solve/run", json={"zeros": 3}).json()["output"] == 886
    assert client.post("/v1/trains/scenes.render/run").json()["output"].startswith("rendered on ")
