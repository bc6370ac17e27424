"""The stored format: plain JSON, or `#`, a header on one line, and then that JSON."""

from typing import Any, Literal

import msgspec

from shunter.codec.syntax import Path, encode

MARK = ord("#")  # no JSON text starts with it


class TooLarge(Exception):
    """The stored form crossed its limit."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.size = size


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


_decode_header = msgspec.json.Decoder(Header).decode


def seal(header: Header, text: bytes) -> bytes:
    line = encode(header)
    return text if line == b"{}" else b"#%b\n%b" % (line, text)


def unseal(stored: bytes) -> tuple[Header, bytes]:
    if stored[0] != MARK:
        return Header(), stored
    line, _, text = stored.partition(b"\n")
    return _decode_header(line[1:]), text
