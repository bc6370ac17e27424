"""Env files as editors save them and as tools pass them on, and the folder that Shunter makes for itself."""

import subprocess

import pytest

from shunter import App, Settings
from shunter.errors import ConfigurationError
from shunter_api.auth.keys import local_key

URL = "postgres://shop:secret@db/shop"
KEYS = '[{"name": "a", "key": "secret"}]'


@pytest.mark.parametrize("mark", ["\ufeff", "\ufeff".encode().decode("latin-1")])
@pytest.mark.parametrize("value", [URL, f"{URL}\r", f'"{URL}"\r', f"'{URL}'", f"\ufeff{URL}\r\n"])
def test_a_variable_is_read_whatever_its_file_left_on_it(monkeypatch, mark, value):
    monkeypatch.setenv(f"{mark}SHUNTER_DATABASE_URL", value)
    monkeypatch.setenv("SHUNTER_API_KEYS", f"'{KEYS}'\r")
    monkeypatch.setenv("SHUNTER_LEASE", "\r")
    monkeypatch.setenv("SHUNTER_JWT_ISSUER", '""')
    settings = Settings()
    assert (settings.database_url, settings.api_keys[0].name, settings.lease) == (URL, "a", 30)


def test_the_environments_own_variable_wins_over_a_files_marked_one(monkeypatch):
    monkeypatch.setenv("SHUNTER_LEASE", "7")
    monkeypatch.setenv("\ufeffSHUNTER_LEASE", "9")
    assert Settings().lease == 7


def test_a_misspelt_variable_is_noticed_behind_a_mark(monkeypatch):
    monkeypatch.setenv("\ufeffSHUNTER_DATABSE_URL", URL)
    with pytest.raises(ConfigurationError, match="Did you mean SHUNTER_DATABASE_URL"):
        Settings()


@pytest.mark.parametrize("first_line", [f'SHUNTER_DATABASE_URL="{URL}"', f"export SHUNTER_DATABASE_URL={URL}"])
def test_an_env_file_is_read_as_notepad_saves_it(tmp_path, first_line):
    lines = [first_line, f"SHUNTER_API_KEYS='{KEYS}'", "SHUNTER_LEASE=", "SHUNTER_URL=http://here", "OTHER_PROGRAM=1"]
    (file := tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    settings = Settings(_env_file=file)
    assert (settings.database_url, settings.api_keys[0].name, settings.lease) == (URL, "a", 30)


@pytest.mark.parametrize(
    ("name", "encoding", "reason"), [("DATABASE_URL", "utf-16", "UTF-16"), ("DATABSE_URL", "utf-8", "DATABSE_URL")]
)
def test_an_env_file_that_cannot_be_used_is_refused_with_the_cause(tmp_path, name, encoding, reason):
    (file := tmp_path / ".env").write_text(f"SHUNTER_{name}={URL}", encoding)
    with pytest.raises(ConfigurationError, match=reason):
        Settings(_env_file=file)


@pytest.fixture
def untracked(tmp_path, monkeypatch):
    """The files that `git add .` would add, in a new repository that is the current folder."""
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "-q"], check=True)
    return lambda: subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()


@pytest.mark.parametrize("exists_already", [False, True])
def test_git_ignores_the_local_key(untracked, tmp_path, exists_already):
    if exists_already:
        (tmp_path / ".shunter").mkdir()
        (tmp_path / ".shunter/key").write_text("kept\n")
    assert (local_key() == "kept") == exists_already
    assert untracked() == []


async def test_git_ignores_the_default_database_but_no_folder_of_the_users(untracked):
    async with App().running():
        assert untracked() == []
    async with App(Settings(database_url="sqlite:///data/jobs.db")).running():
        assert "data/jobs.db" in untracked()
