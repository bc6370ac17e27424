from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from importlib.metadata import version

from fastapi import FastAPI

from shunter import App
from shunter_api.auth import Authentication, Authenticator
from shunter_api.http.gateway import Gateway
from shunter_api.http.problems import translate_framework_errors
from shunter_api.routes import jobs, status, trains


def build(app: App, authenticator: Authenticator | None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with nullcontext() if app.is_running else app.running():
            yield

    api = FastAPI(
        title="Shunter",
        version=version("shunter"),
        lifespan=lifespan,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.shunter = app
    api.state.authentication = Authentication(app.settings, authenticator)
    api.add_middleware(Gateway, shunter=app, authentication=api.state.authentication)
    translate_framework_errors(api)
    for router in (trains.router, jobs.router, status.router):
        api.include_router(router)
    return api
