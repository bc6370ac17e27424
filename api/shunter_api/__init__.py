"""Shunter's HTTP API, dashboard and command."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi import FastAPI

    from shunter import App, Authenticator


def create_api(app: "App", *, authenticator: "Authenticator | None" = None) -> "FastAPI":
    """The FastAPI application, to serve or to mount in another.

    Served by itself it starts `app` with a worker. A program that mounts it starts `app` with `app.running()`.
    `authenticator` is asked about tokens that the settings' API keys and JWT issuer do not recognize.
    It defaults to `app.authenticator`.
    """
    from shunter_api.application import build  # here, so that `shunter --help` does not load FastAPI

    return build(app, authenticator or app.authenticator)
