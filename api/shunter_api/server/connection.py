"""One HTTP connection. It adds what uvicorn lacks: limits on a request's head, and ignoring an `Upgrade` safely."""

import secrets
from itertools import chain

import httptools
import msgspec
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from shunter.errors import InvalidRequest, RequestTooLarge, ShunterError, Unavailable
from shunter_api.http import problems

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
MAX_PIPELINED = 100

# All in seconds.
HEAD_TIMEOUT = 20
UNREAD_TIMEOUT = 60
KEEP_ALIVE = 620  # Google Cloud's load balancers reuse an idle connection for 600 s, and must be the ones to close it
_LINGER = 5  # closing while the caller still sends would reset the connection before it has read the refusal


class _HeadTooLarge(RequestTooLarge):
    status = 431

    def __init__(self) -> None:
        super().__init__(f"A request's URL and headers may have {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} fields.")


class _HeadTooSlow(Unavailable):
    status = 408


class _Malformed(InvalidRequest):
    status = 400


class Connection(HttpToolsProtocol):
    _held_bytes = 0  # received since the parser last finished a head or passed on some body
    _head_bytes_at_most = 0  # all that was received since the last read that ended outside a head
    _upgrade_offered = False
    _refused = False
    _seconds_idle = _seconds_in_head = _seconds_unread = 0

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._held_bytes += len(data)
        self._head_bytes_at_most += len(data)
        try:
            self._parse(data)
        except httptools.HttpParserError as error:
            cause = error.__context__  # what a callback raised, if one did
            self._refuse(cause if isinstance(cause, ShunterError) else _Malformed("The request is not valid HTTP."))
            return
        if self.cycle and self.cycle.scope is self.scope:
            self._head_bytes_at_most = 0
        # The parser keeps an unfinished header or trailer to itself, so only this count can tell how large it is.
        if self._held_bytes and (self._held_bytes > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS):
            self._refuse(_HeadTooLarge())

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                if self._should_upgrade():
                    self.handle_websocket_upgrade()
                    return
                # The parser takes whatever follows the head for the new protocol, and would drop the body.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self._upgrade_offered = False
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn sets up its own

    def _head_without_upgrade(self) -> bytes:
        first = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%s:%s" % field for field in self.headers if field[0] != b"upgrade"), b"\r\n"])

    def on_headers_complete(self) -> None:
        self._held_bytes = self._seconds_idle = self._seconds_in_head = 0
        if len(self.headers) > MAX_HEADERS or (
            self._head_bytes_at_most > MAX_HEAD_BYTES
            and sum(map(len, chain(*self.headers)), len(self.url)) > MAX_HEAD_BYTES
        ):
            raise _HeadTooLarge
        if len(self.pipeline) >= MAX_PIPELINED:
            raise Unavailable
        if self.parser.should_upgrade() and not self._should_upgrade():
            if self.parser.get_method() == b"CONNECT":
                raise _Malformed("Shunter is not a proxy.")
            self._upgrade_offered = True
        else:
            HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        HttpToolsProtocol.on_body(self, body)

    def on_message_complete(self) -> None:
        if not self._upgrade_offered:
            HttpToolsProtocol.on_message_complete(self)

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # `count_second` does the work of uvicorn's timer for each request
            self.flow.resume_reading()

    def resume_writing(self) -> None:
        self._seconds_unread = 0
        super().resume_writing()

    def count_second(self) -> None:
        """Ends the connection if it has waited too long for its caller."""
        self._seconds_unread = self._seconds_unread + 1 if self.transport.get_write_buffer_size() else 0
        if self._seconds_unread > UNREAD_TIMEOUT:
            self.transport.abort()
        elif self._is_answering or self.transport.is_closing():
            return
        elif self._is_in_head and not self._refused:
            self._seconds_in_head += 1
            if self._seconds_in_head > HEAD_TIMEOUT and self.scope is None:
                self.transport.close()  # nothing was asked, so there is nothing to answer
            elif self._seconds_in_head > HEAD_TIMEOUT:
                self._refuse(_HeadTooSlow(f"The request's headers did not arrive within {HEAD_TIMEOUT} s."))
        else:
            self._seconds_idle += 1
            if self._seconds_idle > (_LINGER if self._refused else KEEP_ALIVE):
                self.transport.close()

    @property
    def _is_in_head(self) -> bool:
        return self.cycle is None or self.cycle.scope is not self.scope

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not (self.cycle.response_complete or self.cycle.disconnected)

    def _refuse(self, error: ShunterError) -> None:
        """Answers with `error` where that cannot be taken for another request's answer, and reads no more requests."""
        self._refused, self._seconds_idle = True, 0
        if self._is_answering and (self._is_in_head or self.cycle.response_started):
            self.cycle.keep_alive = False
        elif self._is_in_head:
            self._write_problem(error)
        elif self._is_answering and not self.pipeline:  # the fault is in its body's chunks or trailers
            self.cycle.disconnected = True
            self.cycle.message_event.set()
            self._write_problem(error)
        else:
            self.transport.close()

    def _write_problem(self, error: ShunterError) -> None:
        body = msgspec.json.encode(problems.document(error, request_id := secrets.token_hex(8)))
        headers = [
            *self.server_state.default_headers,
            *problems.headers_for(error),
            (b"content-type", problems.MEDIA_TYPE),
            (b"content-length", b"%d" % len(body)),
            (b"x-request-id", request_id.encode()),
            (b"connection", b"close"),
        ]
        self.transport.writelines([STATUS_LINE[error.status], *(b"%s: %s\r\n" % h for h in headers), b"\r\n", body])
        self.transport.write_eof()
        self.flow.resume_reading()
