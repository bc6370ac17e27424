"""What the runner and the worker refuse."""

import asyncio
import random
import socket
import subprocess
import sys
import time
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from pydantic import SecretStr
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed, InvalidStatus

from shunter import App, Remote
from shunter.errors import ConfigurationError, Unauthenticated, Unavailable
from shunter.execution.relay.messages import Ended, Hello, Permit, Start, Stop, encode
from shunter.execution.remote import PATH, signing
from tests.apps import executors as trains
from tests.execution.conftest import TARGET
from tests.support.processes import ROOT, environment

KEY = trains.KEY.encode()


def opened(runner, header):
    headers = {signing.HEADER: header} if header else {}
    return connect(f"ws://127.0.0.1:{runner.port}{PATH}", additional_headers=headers, proxy=None)


async def refusal(runner, header):
    with pytest.raises(InvalidStatus) as refused:
        await opened(runner, header)
    assert refused.value.response.status_code == 401
    return refused.value.response.body.decode()


async def greeted(connection, nonce):
    """The signer, and the signed frames that ask for an echo."""
    signer = signing.FrameSigner(KEY, nonce, signs=signing.REQUEST)
    signer.bind(hello := signer.check(await connection.recv()))
    start = Start("remote.echo", b'{"text": "hi"}', uuid4(), 1, None, None, datetime.now(UTC), 60, 1000, 1000)
    return signer, [signer.sign(encode(message)) for message in (Permit(hello.at + 60, None, 60), start)]


def app_with(remote, name="remote.echo"):
    app = App()

    @app.train(name, executor=remote)
    async def echo() -> str: ...

    return app


@pytest.mark.parametrize("expect", ["", "Expect: 100-continue\r\n"])
def test_a_request_with_no_signature_is_refused_before_its_body(runner, expect):
    with socket.create_connection(("127.0.0.1", runner.port), timeout=10) as connection:
        connection.sendall(f"POST {PATH} HTTP/1.1\r\nHost: r\r\nContent-Length: {10**12}\r\n{expect}\r\n".encode())
        answer = connection.makefile("rb").read()
    assert answer.startswith(b"HTTP/1.1 401")
    assert b'"unauthenticated"' in answer


def test_only_the_probes_are_open(runner):
    statuses = [runner.probe(path) for path in ("/healthz", "/readyz", "/metrics", "/v1/trains", "/docs")]
    assert statuses == [200, 200, 401, 401, 401]


async def test_an_opening_that_is_unsigned_forged_stale_or_repeated_is_refused(runner):
    assert "not signed" in await refusal(runner, None)
    assert "not signed" in await refusal(runner, "1.2.3")
    assert "wrong" in await refusal(runner, signing.opening(b"another key", signing.new_nonce()))
    for off in (-signing.TOLERANCE - 30, signing.TOLERANCE + 30):
        assert "stale" in await refusal(runner, signing.opening(KEY, signing.new_nonce(), int(time.time()) + off))
    async with opened(runner, header := signing.opening(KEY, signing.new_nonce())):
        assert "seen before" in await refusal(runner, header)


async def test_frames_that_worked_on_one_connection_do_nothing_on_another(runner):
    async with opened(runner, signing.opening(KEY, nonce := signing.new_nonce())) as connection:
        signer, frames = await greeted(connection, nonce)
        for frame in frames:
            await connection.send(frame)
        assert signer.check(await connection.recv()) == Ended(b'"hi"')
    async with opened(runner, signing.opening(KEY, signing.new_nonce())) as connection:
        await connection.recv()
        with pytest.raises(ConnectionClosed):
            for frame in frames:
                await connection.send(frame)
            await connection.recv()


async def test_a_message_over_the_body_cap_is_refused_from_its_length_alone(runner):
    async with opened(runner, signing.opening(KEY, signing.new_nonce())) as connection:
        await connection.recv()
        connection.transport.write(b"\x82\xff" + (8_388_608 + 1).to_bytes(8) + b"mask")
        with pytest.raises(ConnectionClosed) as closed:
            await connection.recv()
    assert closed.value.rcvd.code == 1009


async def test_a_worker_tells_nothing_to_a_runner_whose_answer_is_not_signed_for_it():
    heard = []

    async def answer_for_another_opening(connection):
        signer = signing.FrameSigner(KEY, signing.new_nonce(), signs=signing.ANSWER)
        await connection.send(signer.sign(encode(Hello("0" * 32, 0, ["remote.echo"], 10_000))))
        heard.extend(await asyncio.gather(connection.recv(), return_exceptions=True))

    async with serve(answer_for_another_opening, "127.0.0.1", 0) as mock:
        with pytest.raises(Unavailable) as refused:
            await app_with(Remote(f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}", trains.KEY)).bus.run(
                "remote.echo"
            )
    assert "signature is wrong" in str(refused.value.__cause__)
    assert isinstance(heard[0], ConnectionClosed)


async def test_a_train_that_the_runner_lacks_is_not_delivered(runner):
    with pytest.raises(Unavailable) as refused:
        await app_with(Remote(runner.url, trains.KEY), "newer").bus.run("newer")
    assert "no train named newer" in str(refused.value.__cause__)


def test_a_frame_counts_only_unchanged_fresh_once_in_order_and_in_its_own_direction(monkeypatch):
    def signer(signs=signing.ANSWER):
        return signing.FrameSigner(KEY, "nonce", signs)

    sender, chance = signer(signing.REQUEST), random.Random(7)
    first, second = sender.sign(encode(Stop())), sender.sign(encode(Stop()))
    changed = [first[:at] + bytes([first[at] ^ chance.randrange(1, 256)]) + first[at + 1 :] for at in range(len(first))]
    for frame in [second, first[:-1], b"", "text", signer().sign(encode(Stop())), *changed]:
        with pytest.raises(Unauthenticated):
            signer().check(frame)

    receiver = signer()
    assert receiver.check(first) == Stop()
    with pytest.raises(Unauthenticated):
        receiver.check(first)
    later = time.time() + signing.TOLERANCE + 2
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(Unauthenticated, match="stale"):
        receiver.check(second)


def test_a_nonce_is_remembered_for_as_long_as_it_is_fresh_and_no_longer(monkeypatch):
    verifier, now = signing.OpeningVerifier(KEY), int(time.time())
    from_a_fast_clock = signing.opening(KEY, signing.new_nonce(), now + signing.TOLERANCE - 5)
    verifier.admit(from_a_fast_clock)
    for later, reason in [(1.5, "seen before"), (2.5, "stale")]:
        monkeypatch.setattr(time, "time", lambda later=later: now + later * signing.TOLERANCE)
        with pytest.raises(Unauthenticated, match=reason):
            verifier.admit(from_a_fast_clock)
    assert not verifier._seen


@pytest.mark.parametrize("url", ["http://runner.example", "HTTP://192.0.2.1:8000", "http://localhost.example"])
def test_plain_http_off_loopback_needs_an_opt_in(url):
    with pytest.raises(ConfigurationError, match="allow_http=True"):
        Remote(url, "key")
    assert not Remote(url, "key", allow_http=True).secure


@pytest.mark.parametrize("url", ["http://localhost:1", "http://[::1]:1", "https://runner.example/behind/a/proxy"])
def test_a_url_and_a_key_may_be_written_as_people_save_them(url):
    remote = Remote(f" {url}/\n", SecretStr("hush\n"))
    assert (remote.url, remote.key) == (url, b"hush")
    assert "hush" not in repr(remote)


@pytest.mark.parametrize(
    "url", ["", None, "runner:8000", "ftp://r", "https://r:port", "https://me:hush@r", "https://r?a"]
)
def test_an_unusable_url_is_refused_without_being_shown(url):
    with pytest.raises(ConfigurationError, match="URL looks like") as refused:
        Remote(url, "key")
    assert "hush" not in str(refused.value)


@pytest.mark.parametrize("key", [None, "", " \n"])
def test_a_remote_needs_a_key(key):
    with pytest.raises(ConfigurationError, match="key"):
        Remote("https://runner.example", key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "reason"), [(None, "SHUNTER_RUNNER_KEY"), (" ", "SHUNTER_RUNNER_KEY"), ("k", "listen")]
)
def test_a_runner_that_cannot_start_says_why_in_one_line(runner, key, reason):
    command = [sys.executable, "-m", "shunter_api.cli", "runner", TARGET, "--port", str(runner.port)]
    ran = subprocess.run(command, cwd=ROOT, env=environment(runner_key=key), capture_output=True, text=True)
    assert ran.returncode == 1
    assert reason in ran.stderr
    assert len(ran.stderr.splitlines()) == 1
