"""Where a client finds its server and its credentials."""

import httpx
import pytest

from shunter_client import AsyncClient, Client, errors
from tests.sdk.relay import Answer


def test_the_url_and_the_key_come_from_the_environment_as_a_file_leaves_them(server, monkeypatch):
    monkeypatch.setenv("SHUNTER_URL", f"{server.url}/\r\n")
    monkeypatch.setenv("SHUNTER_API_KEY", f"{server.key}\r\n")
    with Client() as client:
        assert client.run("echo", {"tag": "a"})["tag"] == "a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"api_key": "k"}, "SHUNTER_URL"),
        ({"url": "http://127.0.0.1"}, "SHUNTER_API_KEY"),
        ({"url": "127.0.0.1:8000", "api_key": "k"}, "must look like"),
        ({"url": "http://127.0.0.1", "api_key": "hunter2\nX-Other: 1"}, "no header can carry"),
        ({"url": "http://127.0.0.1", "api_key": "k", "token": str}, "not both"),
    ],
)
def test_a_setup_that_cannot_work_is_refused_without_showing_the_key(arguments, message):
    with pytest.raises(ValueError, match=message) as caught:
        Client(**arguments)
    assert "hunter2" not in str(caught.value)


def test_a_wrong_key_is_unauthenticated(connect):
    with pytest.raises(errors.Unauthenticated):
        connect(api_key="wrong").enqueue("echo", {})


def test_a_path_prefix_is_kept(connect, relay):
    with pytest.raises(errors.NotFound):
        connect(f"{relay.url}/jobs/").list_trains()
    assert relay.seen[0].path == "/jobs/v1/trains"


def test_the_token_callback_is_asked_again_for_a_retry(connect, relay, server):
    relay.script.append(Answer(503))
    assert connect(relay.url, api_key=None, token=iter(["old", server.key]).__next__).list_trains()


async def test_the_token_callback_may_be_async(server):
    async def token():
        return server.key

    async with AsyncClient(server.url, token=token) as client:
        assert (await client.wait(await client.enqueue("echo", {}))).state == "succeeded"


def test_the_callers_own_httpx_client_brings_its_url_and_credentials_and_stays_open(server, monkeypatch):
    monkeypatch.setenv("SHUNTER_API_KEY", server.operator_key)
    with httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {server.key}"}) as http:
        with Client(http_client=http) as client:
            assert client.get_job(client.enqueue("echo", {})).principal == "api_key:alice"
        assert http.get("/healthz").is_success
