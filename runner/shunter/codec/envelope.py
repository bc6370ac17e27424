"""The stored format: plain JSON, or `#`, a header on one line, and then that JSON."""

import re
from typing import Any, Literal

import msgspec

from shunter.codec.syntax import encode
from shunter.codec.writing.document import Path
from shunter.errors import InvalidRequest

_DIGEST = re.compile(r"[\w-]{1,64}", re.ASCII)
MARK = ord("#")  # no JSON text starts with it


class TooLarge(Exception):
    """The stored form crossed its limit."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


class _Digested(bytes):
    """JSON that carries its sender's digest through code that only passes the JSON on."""

    digest: str


def with_digest(body: bytes, digest: str | None) -> bytes:
    """Adds what stands for the input, less its generated defaults, when an idempotency key is repeated."""
    if digest is None:
        return body
    if not (isinstance(digest, str) and _DIGEST.fullmatch(digest)):
        raise InvalidRequest("An input digest is 1 to 64 letters, digits, hyphens and underscores.")
    digested = _Digested(body)
    digested.digest = digest
    return digested


def digest_of(body: bytes) -> str:
    return body.digest if type(body) is _Digested else ""


class Default(msgspec.Struct, array_like=True):
    """A value that a default factory generated."""

    field: str
    data: Any
    kind: Any
    parent: Path | None = None  # the object that lacks the field, if the caller's JSON has one
    key: Path = ()  # the field's alias, if it has one
    # How it returns: from its factory, set on a model that user code built, or as if the caller had sent it.
    way: Literal["factory", "patch", "sent"] = "factory"


class Header(msgspec.Struct, omit_defaults=True):
    model: int = 0  # checksum of the model that accepted the input
    defaults: list[Default] = []
    secrets: list[Any] = []  # masks over the JSON
    kind: Any = None  # the Python types of the value
    state: Any = msgspec.UNSET  # the value's own data, where the JSON does not hold exactly that
    applied: list[str] = []  # validators that an in-process caller's model has already been through
    digest: str = ""  # the sender's, of the input less the defaults that the sender generated


_decode_header = msgspec.json.Decoder(Header).decode


def seal(header: Header, text: bytes) -> bytes:
    line = encode(header)
    return text if line == b"{}" else b"#%b\n%b" % (line, text)


def unseal(stored: bytes) -> tuple[Header, bytes]:
    if stored[0] != MARK:
        return Header(), stored
    line, _, text = stored.partition(b"\n")
    return _decode_header(line[1:]), text
