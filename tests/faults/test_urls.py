"""Options in a Postgres URL are honoured or refused."""

import asyncio
import shutil
import socket
import subprocess
from contextlib import asynccontextmanager
from urllib.parse import quote, urlsplit

import pytest
from sqlalchemy import text

from shunter import Settings
from shunter.errors import ConfigurationError, Unavailable
from shunter.store.dialects import database_for
from tests.faults.support import connected
from tests.support.databases import missing, with_database
from tests.support.postgres import Cluster, server_binaries, unprivileged
from tests.support.proxy import Proxy

IS_ENCRYPTED = text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")


@asynccontextmanager
async def opened(url, **settings):
    database = database_for(Settings(database_url=url, **settings))
    try:
        yield database
    finally:
        await database.close()


async def answer(url, statement, **settings):
    async with opened(url, **settings) as database:
        return (await database.read(statement))[0][0]


@pytest.fixture(scope="module")
def tls():
    """A server that offers TLS with `server.crt`, which is for 127.0.0.1. `other.crt` is a stranger's."""
    if not (server_binaries() and shutil.which("openssl")):
        missing("A Postgres server of the tests' own, or openssl")
    with Cluster(fsync="off") as cluster:
        cluster.stop("fast")
        certify = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=db"
        for name in ("server", "other"):
            files = ["-keyout", cluster.data / f"{name}.key", "-out", cluster.data / f"{name}.crt"]
            command = [*certify.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files]
            subprocess.run(command, check=True, capture_output=True, **unprivileged())
        with (cluster.data / "postgresql.conf").open("a") as conf:
            conf.write("ssl = on\n")
        cluster.start()
        yield cluster


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "checks_name"),
    [
        ("ssl=true", True),
        ("ssl=1", True),
        ("sslmode=verify-full", True),
        ("sslrootcert=system", True),
        ("sslmode=require&sslaccept=strict", True),
        ("sslaccept=strict&sslcert={authority}", True),
        ("ssl=true&sslrootcert={authority}", True),
        ("application_name=a#b&sslmode=verify-full", True),
        ("sslrootcert={authority}", False),
        ("sslmode=verify-ca&sslrootcert={authority}", False),
    ],
)
async def test_an_option_that_asks_for_a_checked_server_gets_one(tls, monkeypatch, options, checks_name):
    async def connects(authority, host):
        monkeypatch.setenv("SSL_CERT_FILE", str(tls.data / ("other.crt" if "{" in options else authority)))
        url = f"postgres://postgres@{host}:{tls.port}/postgres?{options.format(authority=tls.data / authority)}"
        try:
            return await answer(url, IS_ENCRYPTED)
        except Unavailable as error:
            assert "CERTIFICATE_VERIFY_FAILED" in str(error.__cause__) or host == "localhost"
            return False

    assert await connects("server.crt", "127.0.0.1")
    assert not await connects("other.crt", "127.0.0.1")
    assert await connects("server.crt", "localhost") is not checks_name


@pytest.mark.slow
@pytest.mark.parametrize("options", ["ssl=true", "ssl=require", "requiressl=1", "sslaccept=strict"])
async def test_an_option_that_asks_for_tls_never_falls_back_to_plain_text(tls, options):
    async with connected(tls.url()) as admin:
        try:
            await admin.execute("ALTER SYSTEM SET ssl = off")
            tls.stop("fast")
            tls.start()
            with pytest.raises(Unavailable) as refusal:
                await answer(f"{tls.url()}?{options}", IS_ENCRYPTED)
            assert "rejected SSL upgrade" in str(refusal.value.__cause__)
        finally:
            (tls.data / "postgresql.auto.conf").write_text("")
            tls.stop("fast")
            tls.start()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("sslmode=require&channel_binding=require", "channel_binding=require .* sslmode=verify-full"),
        ("channelBinding=require", "channel_binding=require"),
        ("require_auth=scram-sha-256", "require_auth"),
        ("gssencmode=require", "gssencmode=require"),
        ("requirepeer=postgres", "requirepeer"),
        ("sslcrldir=/lists", "sslcrldir"),
        ("sslcertmode=require", "sslcertmode"),
        ("sslidentity=client.p12", "sslidentity"),
        ("sslfactory=com.example.Pinned", "sslfactory"),
        ("sslMode=verify-full", "sslMode"),
        ("sslmode=verify", "sslmode must be one of"),
        ("ssl=yes", "ssl must be true or false"),
        ("sslaccept=Strict", "sslaccept"),
        ("ssl=true&sslmode=prefer", "contradicts"),
        ("sslaccept=strict&sslmode=disable", "contradicts"),
        ("sslrootcert=system&sslmode=require", "contradicts"),
        ("sslrootcert=ca.pem&sslmode=prefer", "contradicts"),
        ("connect_timeout=soon", "connect_timeout must be a number"),
        ("schema=" + "s" * 64, "at most 63 bytes"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, named):
    with pytest.raises(ConfigurationError, match=named) as refusal:
        database_for(Settings(database_url=f"postgres://app:hunter2@127.0.0.1/db?{options}"))
    assert "hunter2" not in str(refusal.value)


def test_a_demand_in_libpqs_variables_is_refused_too(monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(ConfigurationError, match="PGCHANNELBINDING"):
        database_for(Settings(database_url="postgres://app@127.0.0.1/db"))


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=10&keepalives=1&keepalives_idle=30&gssencmode=disable&channel_binding=prefer&sslsni=1",
        "schema=public&pgbouncer=true&connection_limit=1&pool_timeout=0&socket_timeout=5&statement_cache_size=0",
        "currentSchema=public&ApplicationName=jobs&tcpKeepAlive=true&targetServerType=primary&ssl=false",
        "client_encoding=LATIN1&fallback_application_name=jobs&target_session_attrs=read-write&sslmode=&",
    ],
)
async def test_other_clients_options_work(scene, postgres_url, options):
    async with scene.observer(f"{postgres_url}?{options}") as app:
        assert await app.run("plain", {"name": "雪"}) == "雪"


async def test_options_reach_the_server_and_keepalives_the_socket(postgres_url):
    switches = quote(r"-c work_mem=7MB -c search_path=public --application_name=a\ b")
    url = f"{postgres_url}?options={switches}&keepalives_idle=31&keepalives_interval=7&keepalives_count=3"
    async with opened(url) as database, database.reads.borrow() as link:
        assert [await link.driver.fetchval(f"SHOW {name}") for name in ("work_mem", "application_name")] == [
            "7MB",
            "a b",
        ]
        tcp = link.driver._transport.get_extra_info("socket")
        options = (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)
        assert [tcp.getsockopt(socket.IPPROTO_TCP, option) for option in options] == [31, 7, 3]
        assert tcp.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


@pytest.mark.parametrize("form", ["{user}@{silent},{live}{path}?", "{user}@{path}?host={silent},{live}&"])
async def test_a_silent_first_host_leaves_time_for_the_second(postgres_url, form):
    user, _, live = urlsplit(postgres_url).netloc.rpartition("@")
    with Proxy(postgres_url) as proxy:
        proxy.stall()
        silent = urlsplit(proxy.url).netloc.rpartition("@")[2]
        url = "postgres://" + form.format(user=user, silent=silent, live=live, path=urlsplit(postgres_url).path)
        async with opened(url, database_timeout=3) as database:
            assert await asyncio.gather(*(database.read(text("SELECT 1")) for _ in range(2))) == [[(1,)]] * 2


async def test_a_postgres_database_that_is_not_utf8_is_refused(scene, postgres_url, postgres_databases):
    name = urlsplit(postgres_url).path[1:] + "_latin"
    async with connected(postgres_url) as admin:
        await admin.execute(f"CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    try:
        with pytest.raises(ConfigurationError, match="UTF8, not LATIN1"):
            async with scene.observer(with_database(postgres_url, name)):
                pass
    finally:
        postgres_databases.drop(with_database(postgres_url, name))
