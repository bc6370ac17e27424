import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import pytest
from typer.testing import CliRunner

from shunter_client import Client
from shunter_client.cli.commands import app
from tests.sdk.relay import Answer
from tests.support.postgres import free_port

SHUNTERCTL = Path(sys.executable).with_name("shunterctl")


@pytest.fixture(autouse=True)
def environment(server, monkeypatch):
    monkeypatch.setenv("SHUNTER_URL", server.url)
    monkeypatch.setenv("SHUNTER_API_KEY", server.operator_key)


@pytest.fixture
def sdk(environment):
    with Client() as client:
        yield client


def ctl(*arguments, stdin=b"", exits=0):
    done = CliRunner().invoke(app, [str(each) for each in arguments], input=stdin, catch_exceptions=False)
    assert done.exit_code == exits, done.output
    return done


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    with subprocess.Popen([SHUNTERCTL, *arguments], env=os.environ | {"COLUMNS": "160", "TERM": "xterm"}, **streams):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux reports that the other end has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
    os.close(screen)
    return shown.decode()


def test_trains_are_listed_for_a_pipe_and_as_json_with_the_flag_on_either_side():
    assert "orders.total\tactive\tAdds the prices up." in ctl("trains").stdout.splitlines()
    listed = json.loads(ctl("--json", "trains").stdout)
    assert listed == json.loads(ctl("trains", "--json").stdout)
    assert "prices" in next(each for each in listed if each["name"] == "orders.total")["input_schema"]["properties"]


def test_the_id_that_enqueue_prints_can_be_waited_for_and_shown():
    printed = ctl("enqueue", "orders.total", '{"prices": [1]}', "--priority", 7).stdout
    assert 'output\t{"amount": "1"}' in ctl("wait", printed).stdout.splitlines()
    assert json.loads(ctl("show", printed, "--json").stdout)["priority"] == 7


def test_numbers_keep_every_digit():
    done = ctl("run", "orders.total", '{"prices": [0.100000000000000000001]}')
    assert json.loads(done.stdout) == {"amount": "0.100000000000000000001"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_files_and_stdin_as_windows_writes_them_give_the_same_input(encoding, tmp_path, sdk):
    (tmp_path / "one.json").write_bytes(content := '{\r\n  "tag": "Zoë"\r\n}\r\n'.encode(encoding))
    assert json.loads(ctl("run", "echo", "--file", tmp_path / "one.json").stdout)["tag"] == "Zoë"
    assert json.loads(ctl("run", "echo", stdin=content).stdout)["tag"] == "Zoë"

    (tmp_path / "MANY.JSONL").write_bytes('{"tag": "Zoë"}\r\n\r\n{"tag": "a\u2028b"}'.encode(encoding))
    ids = ctl("enqueue", "echo", "--file", tmp_path / "MANY.JSONL").stdout.split()
    assert [sdk.get_job(id).input["tag"] for id in ids] == ["Zoë", "a\u2028b"]


def test_refused_lines_are_named_and_the_others_go_on():
    lines = b'{"tag": "a"}\n\n{"tag": \n{"nope": 1}\n{"tag": "Zo\xeb"}\n{"tag": "b"}\n'
    done = ctl("enqueue", "echo", "--lines", stdin=lines, exits=3)
    assert len(done.stdout.split()) == 2
    cut_off, unknown, not_unicode, summary = done.stderr.splitlines()
    assert cut_off.startswith("line 3: The input is not valid as JSON")
    assert unknown.startswith("line 4: nope")
    assert not_unicode.startswith("line 5:")
    assert "not UTF-8" in not_unicode
    assert summary == "2 enqueued, 3 refused."


def test_a_corrected_file_under_the_same_key_adds_only_the_corrected_lines(tag):
    command = "enqueue", "echo", "--lines", "--json", "--idempotency-key", tag
    first = [json.loads(line) for line in ctl(*command, stdin='{}\n{"x": 1}\n{}', exits=3).stdout.splitlines()]
    second = [json.loads(line) for line in ctl(*command, stdin="{}\n{}\n{}").stdout.splitlines()]
    assert (first[1]["line"], first[1]["error"]["code"]) == (2, "invalid_input")
    assert [first[0]["id"], first[2]["id"]] == [second[0]["id"], second[2]["id"]]
    assert len({result["id"] for result in second}) == 3


def test_an_import_that_stops_says_where(relay):
    relay.script.append(Answer(503))
    done = ctl("enqueue", "echo", "--lines", "--url", relay.url, "--retries", 0, stdin="\n{}\n{}", exits=6)
    assert "from line 2 on" in done.stderr


def test_jobs_are_filtered_and_a_cut_listing_says_so(sdk, tag):
    made = sdk.enqueue_many("hooked", [{"tag": tag}] * 3, delay=3600)
    filters = "--subject-key", tag, "--state", "queued", "--since", "1h", "--until", "2999-01-01"
    cut = ctl("jobs", *filters, "--limit", 2)
    assert [line.split("\t")[0] for line in cut.stdout.splitlines()] == [str(made[2].id), str(made[1].id)]
    assert "--limit 0" in cut.stderr
    assert len(json.loads(ctl("jobs", *filters, "--limit", 0, "--json").stdout)) == 3


def test_jobs_are_changed_by_id_and_one_unknown_id_does_not_stop_the_rest(sdk):
    job, unknown = sdk.enqueue("fail", {}, delay=3600), uuid4()
    assert str(unknown) in ctl("cancel", unknown, job.id, exits=5).stderr
    successor = json.loads(ctl("requeue", job.id, "--json").stdout)["id"]
    assert "ZeroDivisionError" in ctl("wait", successor, exits=1).stdout
    ctl("acknowledge", successor)
    assert sdk.get_job(successor).acknowledged_at


def test_jobs_are_changed_by_filter_after_a_dry_run(sdk, tag):
    sdk.enqueue_many("hooked", [{"tag": tag}] * 2, delay=3600)
    assert ctl("cancel", "--subject-key", tag, "--dry-run").stdout == "2 matched, nothing changed (dry run).\n"
    assert ctl("cancel", "--subject-key", tag).stdout == "2 matched, 2 changed.\n"
    assert json.loads(ctl("requeue", "--subject-key", tag, "--state", "cancelled", "--json").stdout)["changed"] == 2


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["run", "fail"], 1),
        (["cancel"], 2),
        (["cancel", "00000000-0000-0000-0000-000000000000", "--dry-run"], 2),
        (["show", "12"], 2),
        (["jobs", "--since", "yesterday"], 2),
        (["trains", "--url", "no-scheme"], 2),
        (["run", "echo", "--file", "missing.json"], 2),
        (["enqueue", "echo", "{tag: 1}"], 3),
        (["run", "hooked"], 3),
        (["trains", "--api-key", "wrong"], 4),
        (["enqueue", "restricted"], 4),
        (["enqueue", "nowhere"], 5),
    ],
)
def test_the_exit_code_tells_the_kind_of_failure(arguments, code):
    done = ctl(*arguments, exits=code)
    assert done.stderr
    assert not done.stdout


def test_a_server_that_is_down_and_a_timeout_have_exit_codes_of_their_own(sdk):
    down = ctl("trains", "--url", f"http://127.0.0.1:{free_port()}", "--retries", 0, "--json", exits=6)
    assert json.loads(down.stderr)["error"]["code"] == "connection_failed"
    ctl("wait", sdk.enqueue("echo", {}, delay=3600).id, "--timeout", 0, exits=7)


def test_a_terminal_gets_a_table_in_which_callers_text_stays_text(sdk, tag):
    subject = f"{tag[:8]}\x1b[2J[bold]"
    job = sdk.enqueue("hooked", {"tag": subject})
    shown = on_a_terminal("jobs", "--subject-key", subject)
    assert "SUBJECT" in shown
    assert str(job.id) in shown
    assert r"\x1b[2J[bold]" in shown
    assert "\x1b[2J" not in shown


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "many.jsonl").write_text("{}\n" * 20)
    shown = on_a_terminal("enqueue", "echo", "--file", tmp_path / "many.jsonl")
    assert "━" in shown
    assert "20 enqueued, 0 refused." in shown
