"""The open pages: `/`, `/openapi.json` and Swagger UI. Their links are relative, so they work under any prefix."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from shunter_api.http.problems import NotFound
from shunter_api.routes.common import answer
from shunter_api.routes.specification import with_server

router = APIRouter(include_in_schema=False)

# Operators sign in on this origin, so the browser is told to load nothing from any other.
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
}
_HOME = """\
<!doctype html>
<html lang="en">
<title>Shunter</title>
<h1>Shunter</h1>
<p>The dashboard is at <a href="ui">/ui</a>, and the API is described at <a href="docs">/docs</a>.</p>
</html>
"""
_DOCS = """\
<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Shunter API</title>
<link rel="icon" href="docs/favicon-32x32.png">
<link rel="stylesheet" href="docs/swagger-ui.css">
<div id="swagger-ui"></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</html>
"""
_START = """\
// Only the browser is sure to know the prefix that a proxy takes off, so it names the server for "Try it out".
const servers = [{ url: new URL(".", location.href).href.slice(0, -1) }];
fetch("openapi.json")
  .then((response) => response.json())
  .then((spec) => SwaggerUIBundle({ spec: { ...spec, servers }, dom_id: "#swagger-ui", deepLinking: true }));
"""
_MEDIA_TYPES = {
    "start.js": "text/javascript",
    "swagger-ui-bundle.js": "text/javascript",
    "swagger-ui.css": "text/css",
    "favicon-32x32.png": "image/png",
}


@router.api_route("/", methods=["GET", "HEAD"])
async def get_home() -> Response:
    return HTMLResponse(_HOME, headers=_HEADERS)


@router.api_route("/openapi.json", methods=["GET", "HEAD"])
async def get_openapi(request: Request) -> Response:
    return answer(with_server(request.app.openapi(), request.scope["shunter.call"]))


@router.api_route("/docs", methods=["GET", "HEAD"])
async def get_docs() -> Response:
    return HTMLResponse(_DOCS, headers=_HEADERS)


@router.get("/docs/{name}")
async def get_docs_asset(name: str) -> Response:
    if name not in _MEDIA_TYPES:
        raise NotFound
    return Response(_asset(name), headers={**_HEADERS, "cache-control": "max-age=3600"}, media_type=_MEDIA_TYPES[name])


@cache
def _asset(name: str) -> bytes:
    return _START.encode() if name == "start.js" else (files("fastapi_swagger.resources") / name).read_bytes()
