from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI

from shunter import App, Authenticator
from shunter_api import dashboard
from shunter_api.auth import Authentication
from shunter_api.http.gateway import Gateway
from shunter_api.http.problems import translate_framework_errors
from shunter_api.openapi.document import describe
from shunter_api.routes import jobs, schedules, specification, status, trains


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        self.openapi_schema = self.openapi_schema or describe(self)
        return self.openapi_schema


def _gateway(app: App) -> type[Gateway]:
    if not app.settings.tracing:
        return Gateway
    from shunter_api.http.traced import TracedGateway

    return TracedGateway


def build(app: App, authenticator: Authenticator | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with nullcontext() if app.is_running else app.running():
            yield

    api = _Api(
        title="Shunter",
        version=version("shunter"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_oauth2_redirect_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},  # see http/traced.py
    )
    api.state.shunter = app
    api.state.authentication = Authentication(app.settings, authenticator)
    api.add_middleware(_gateway(app), shunter=app, authentication=api.state.authentication)
    translate_framework_errors(api)
    for router in (trains.router, jobs.router, schedules.router, specification.router, status.router):
        api.include_router(router)
    api.include_router(dashboard.router)
    return api
