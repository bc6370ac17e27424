"""The front door. It authenticates before anything reads a body, sheds overload, and answers every error."""

import asyncio
import logging
import time

import msgspec
from starlette.types import ASGIApp, Receive, Scope, Send

from shunter import App
from shunter.background import ShuttingDown
from shunter.errors import ShunterError, Unavailable
from shunter.logs import current_request_id
from shunter.principal import Caller
from shunter_api.auth import Authentication
from shunter_api.http import lookup, problems, work
from shunter_api.http.bodies import Bodies, Overloaded
from shunter_api.http.call import Call, CallerLeft

log = logging.getLogger("shunter.api")

_NEVER_SHED = ("/healthz", "/readyz", "/metrics")
_CALLER_LEFT = 499


def needs_credentials(path: str) -> bool:
    return path.startswith("/v1/") or path == "/metrics"


class Gateway:
    def __init__(self, app: ASGIApp, shunter: App, authentication: Authentication) -> None:
        self._other_routes = app
        self._app = shunter
        self._authentication = authentication
        self._bodies = Bodies(shunter.settings)
        self._room = shunter.settings.max_waiting_requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._other_routes(scope, receive, send)
            return
        started, call = time.perf_counter(), Call(scope, receive, send)
        request_id = current_request_id.set(call.id)
        self._room -= 1
        try:
            await self._answer(call)
        except ShunterError as refusal:
            await self._refuse(call, refusal)
        except CallerLeft:
            call.status = _CALLER_LEFT
        except asyncio.CancelledError:
            if self._app.is_running and not self._app.runtime.shutdown.begun:
                raise
            call.must_close = True  # the grace is over, and the server's own 500 would not be tried again
            await self._refuse(call, ShuttingDown())
        except Exception:
            log.exception("A request failed.")
            await self._refuse(call, problems.InternalError())
        finally:
            self._room += 1
            self._bodies.release(call)
            current_request_id.reset(request_id)
            if self._app.is_running:
                self._app.runtime.metrics.http_duration[call.route, str(call.status)].observe(
                    time.perf_counter() - started
                )

    async def _answer(self, call: Call) -> None:
        if not self._app.is_running:
            raise Unavailable("Shunter is not running.")
        runtime = self._app.runtime
        call.must_close = runtime.shutdown.begun  # so that the caller's next request finds another replica
        route = work.match(call)
        if self._room < 0 and call.path not in _NEVER_SHED:
            raise Overloaded
        if needs_credentials(call.path):
            call.caller = Caller(await self._authentication.of_header(call.headers.get(b"authorization")))
        if route and call.caller:
            if call.scope["method"] != "POST":
                raise problems.MethodNotAllowed("POST")
            train = await runtime.admission.find(call.train, call.caller)
            await route(runtime, self._bodies, call, call.caller, train)
            return
        if call.caller and (asked := lookup.match(call)):
            await call.respond(200, await lookup.shown_job(runtime, call, call.caller, *asked), [])
            return

        if call.caller is None:
            await self._bodies.check_anonymous(call)
        call.scope["shunter.call"], call.scope["shunter.bodies"] = call, self._bodies
        try:
            await self._other_routes(call.scope, call.receive, call.send)
        finally:
            call.route = getattr(call.scope.get("route"), "path", call.route)
            del call.scope["shunter.call"]  # which would be a cycle

    async def _refuse(self, call: Call, error: ShunterError) -> None:
        if call.train and self._app.is_running:
            self._app.runtime.metrics.count_refusal(call.train, error)
        if not call.status:
            body = msgspec.json.encode(problems.document(error, call.id))
            await call.respond(error.status, body, problems.headers_for(error), problems.MEDIA_TYPE)
