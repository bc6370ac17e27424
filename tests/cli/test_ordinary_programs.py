"""Real `shunter` processes whose trains fork, configure logging or use Django."""

import os
import signal
import socket

import psycopg
import pytest

pytestmark = pytest.mark.slow

APP = "tests.apps.ordinary:app"


def finished(server, train):
    location = server.client().post(f"/v1/trains/{train}/enqueue", json={}).headers["location"]
    return server.client().get(location, params={"wait": 20}).json()


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_trains_children_end_on_sigterm_and_the_parent_goes_on(start, sqlite_url, command):
    parent = start(command, APP, database_url=sqlite_url).ready()
    server = parent if command == "serve" else start("serve", APP, "--no-worker", database_url=sqlite_url).ready()
    assert finished(server, "pool")["output"] == 3
    assert finished(server, "subprocess")["output"] == -signal.SIGTERM
    assert parent.probe("/readyz") == 200
    assert "Shutting down" not in parent.log
    assert "Traceback" not in parent.log
    assert parent.terminate() == 0


def test_a_forked_child_keeps_no_port_or_connection_open(start, sqlite_url):
    server = start("serve", APP, database_url=sqlite_url).ready()
    with socket.create_connection(("127.0.0.1", server.port), timeout=10) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: here\r\n\r\n")
        child = finished(server, "leave_a_child")["output"]
        try:
            server.kill()
            assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")  # it reads until the connection ends
            for port in (server.port, server.metrics_port):
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.1", port))
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_failure_is_logged_in_short_after_the_apps_own_logging_setup(start, sqlite_url):
    server = start("serve", APP, database_url=sqlite_url).ready()
    assert finished(server, "fail")["state"] == "failed"
    assert "ended as train_failed" in server.log
    assert "ValueError" in server.log
    assert "yyy" in server.log
    assert len(server.log) < 100_000


def test_a_django_train_works_after_its_database_has_dropped_every_connection(start, sqlite_url, postgres_url):
    server = start(
        "serve", "tests.apps.with_django:app", database_url=sqlite_url, env={"DJANGO_DATABASE_URL": postgres_url}
    ).ready()
    with psycopg.connect(postgres_url, autocommit=True) as admin:
        for _ in range(3):
            job = finished(server, "backend")
            assert job["state"] == "succeeded"
            admin.execute("select pg_terminate_backend(%s)", [job["output"]])
