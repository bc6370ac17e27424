import html
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.dashboard import yard

# For what no query decides.
on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


async def post_sign_in(client, token, path="/ui/sign-in", headers=None, **fields):
    [csrf] = re.findall(r'name="csrf" value="(\w+)"', (await client.get(path)).text)
    return await client.post(path, data={"csrf": csrf, "token": token, **fields}, headers=headers)


async def signed_in(client, token="operator-key"):
    """The client then sends what htmx would with an action."""
    assert (await post_sign_in(client, token)).status_code == 303
    [client.headers["X-CSRF-Token"]] = re.findall(r'"X-CSRF-Token": "(\w+)"', (await client.get("/ui")).text)
    return client


def words(response, element_id=None):
    """The text of a page, or of one of its sections."""
    markup = response.text
    if element_id:
        [(_, markup)] = re.findall(rf'<(\w+)[^>]* id="{re.escape(element_id)}"[^>]*>(.*?)</\1>', markup, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def listed(response):
    return re.findall(r'<tr id="job-([\w-]+)"', response.text)


@pytest.fixture
def dashboard(app, served):
    """`async with dashboard() as d`: the yard is served, `d.ui` is signed in and `d.api` has the operator's key."""

    @asynccontextmanager
    async def serve(trouble=False, **running):
        async with served(app, **{"trains": yard.declare(app), **running}) as client:
            jobs = await yard.make_trouble(app) if trouble else None
            ui = await signed_in(client(None))
            yield SimpleNamespace(ui=ui, api=client("operator"), jobs=jobs, url=f"http://127.0.0.1:{client.port}/ui/")

    return serve
