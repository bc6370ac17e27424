"""Takes a whole body from uvicorn's connection, and gives it a whole answer. Both cost less than ASGI's messages."""

from starlette.types import Receive, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle


def take_body(receive: Receive, size_up_to: int) -> bytes | None:
    """None if the body must come through `receive`: a middleware has wrapped it, or the body is large or unfinished."""
    cycle = getattr(receive, "__self__", None)
    if type(cycle) is not RequestResponseCycle or cycle.more_body or cycle.disconnected or len(cycle.body) > size_up_to:
        return None
    body = bytes(cycle.body)
    cycle.body.clear()
    return body


def write_answer(send: Send, status: int, header_lines: bytes, body: bytes) -> bool:
    """False if the answer must go through `send`: a middleware has wrapped it, or the connection needs more care.

    Nothing checks `header_lines` for line breaks, so they must hold no unchecked text from a caller.
    """
    cycle = getattr(send, "__self__", None)
    if type(cycle) is not RequestResponseCycle or not cycle.keep_alive or cycle.scope["method"] == "HEAD":
        return False
    if cycle.disconnected or cycle.flow.write_paused or cycle.access_log:
        return False
    status_line = STATUS_LINE[status]
    for header in cycle.default_headers:
        status_line += b"%s: %s\r\n" % header
    cycle.transport.write(b"%s%scontent-length: %d\r\n\r\n%s" % (status_line, header_lines, len(body), body))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
