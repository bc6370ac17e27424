"""A shortcut for `GET /v1/jobs/{id}` as clients send it. Any other spelling, and so every mistake, goes to its route.

Through FastAPI, a lookup would take twice the time, and a caller that waits twice the memory.
"""

import re
from uuid import UUID

import msgspec

from shunter.principal import Caller
from shunter.runtime import Runtime
from shunter_api.http.call import Call

LONGEST_WAIT = 60

_PATH = re.compile(r"/v1/jobs/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_QUERY = re.compile(rb"(?:wait=([0-9]+(?:\.[0-9]+)?))?")


def match(call: Call) -> tuple[UUID, float] | None:
    """The job, and how long to wait for it."""
    if call.scope["method"] != "GET" or call.declared_length or b"transfer-encoding" in call.headers:
        return None
    path, query = _PATH.fullmatch(call.path), _QUERY.fullmatch(call.scope["query_string"])
    if not (path and query) or (wait := float(query[1] or 0)) > LONGEST_WAIT:
        return None
    call.route = "/v1/jobs/{id}"
    return UUID(path[1]), wait


async def shown_job(runtime: Runtime, call: Call, caller: Caller, job_id: UUID, wait: float) -> bytes:
    finding = runtime.operations.find(job_id, caller, wait)
    job = await (call.unless_caller_leaves(finding) if wait else finding)
    return msgspec.json.encode(runtime.operations.show(job, caller))
