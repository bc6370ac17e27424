"""JSON as text: what is refused before any model sees it, and parsing that keeps numbers exact."""

import codecs
import json
import math
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from shunter.codec.writing.document import (
    GIVEN_TWICE,
    LONE_SURROGATE,
    MAX_DEPTH,
    NOT_FINITE,
    TOO_DEEP,
    Path,
    has_surrogate,
)
from shunter.errors import FieldError, InvalidInput

MAX_DIGITS = 4300  # what Python converts by default

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder().decode
# A number with a fraction or an exponent stays its own text, which `encode` writes back unchanged.
decode_exactly = msgspec.json.Decoder(float_hook=msgspec.Raw).decode

_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, one level in and one level out
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def dotted(path: Iterable[str | int]) -> str:
    """A path as a refusal names it. Keys come from the caller, so they are cut short and made encodable."""
    return ".".join(str(part)[:100] for part in path).encode(errors="backslashreplace").decode()


def refusal(path: Path, reason: str) -> InvalidInput:
    return InvalidInput([FieldError(dotted(path), reason)])


def trim(body: bytes) -> bytes:
    return body.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n")


def checked(body: bytes) -> bytes:
    """The body as JSON that every parser reads alike, or InvalidInput."""
    text = trim(body) or b"{}"
    if text == b"null":
        raise refusal((), "The input must not be null")
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _too_deep(text):
        raise refusal((), TOO_DEEP)
    try:
        rewritten = encode(decode(text))
    except (ValueError, RecursionError):
        raise find_fault(text) or refusal((), "The input is not valid JSON") from None
    # Parsing drops a repeated key, and its colon with it. An escaped colon could make up the count.
    if (rewritten.count(b":") != text.count(b":") or b"\\u003" in text) and (fault := find_fault(text)):
        raise fault
    return text


def leaves(node: Any) -> Iterator[str]:
    """The text of every string and number in a parsed document."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            pending.extend(node.values())
        elif isinstance(node, list | tuple):
            pending.extend(node)
        elif isinstance(node, bytes | msgspec.Raw):
            yield bytes(node).decode(errors="replace")
        elif node is not None and not isinstance(node, bool):
            yield str(node)


def _too_deep(text: bytes) -> bool:
    structure = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_STEPS, _NOT_STRUCTURE)
    steps = b"".join(structure.replace(b'""', b"").split(b'"')[::2])  # those that are outside strings
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_DEPTH


class _Fault(NamedTuple):
    reason: str


class _Members(list[tuple[str, Any]]):
    """An object's members, repeats included."""


def find_fault(text: bytes) -> InvalidInput | None:
    """Reads the text again, slowly, to say what is wrong and where."""
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return refusal((), "The input is UTF-16, and must be UTF-8")
    try:
        document = json.loads(
            text.decode(),
            object_pairs_hook=_Members,
            parse_constant=lambda _: _Fault(NOT_FINITE),
            parse_float=lambda number: 0 if math.isfinite(float(number)) else _Fault(NOT_FINITE),
            parse_int=lambda number: 0 if len(number) <= MAX_DIGITS else _Fault("The number has too many digits"),
        )
        return _first_fault(document, ())
    except UnicodeDecodeError as error:
        return refusal((), f"The input is not valid UTF-8 (byte {error.start})")
    except json.JSONDecodeError as error:
        return refusal((), f"The input is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno})")
    except RecursionError:
        return refusal((), TOO_DEEP)


def _first_fault(node: Any, path: Path) -> InvalidInput | None:
    if isinstance(node, _Fault):
        return refusal(path, node.reason)
    if isinstance(node, str) and has_surrogate(node):
        return refusal(path, LONE_SURROGATE)
    if isinstance(node, list):
        seen = set()
        for key, child in node if isinstance(node, _Members) else enumerate(node):
            if key in seen:
                return refusal((*path, key), GIVEN_TWICE)
            seen.add(key)
            if fault := _first_fault(key, path) or (child and _first_fault(child, (*path, key))):
                return fault
    return None
