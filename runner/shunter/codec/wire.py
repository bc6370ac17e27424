"""Writes an in-process caller's value as the JSON that an HTTP caller would have sent."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from shunter.codec.defaults import freeze
from shunter.codec.envelope import Default, with_digest
from shunter.codec.flatten import within
from shunter.codec.syntax import decode_exactly, encode, leaves, refusal
from shunter.codec.writing.document import Unwritable
from shunter.codec.writing.fields import SECRETS
from shunter.codec.writing.unions import unions_in
from shunter.codec.writing.writer import Writer
from shunter.errors import InvalidInput


def to_json(value: object) -> bytes:
    """Secrets are revealed. A model's unset fields are left out, unless its default would not give their values."""
    return _encoded(Writer().document, value)


def to_json_without_generated(value: object) -> bytes:
    """For comparing or showing values: generated defaults are left out, and bytes need not be UTF-8."""
    return _encoded(Writer(send_generated=False, any_bytes=True).document, value)


def write_input(value: object, model: type, read: Callable[[str], Any]) -> bytes:
    """JSON that `read` takes for the same members of unions, with a digest if it holds generated defaults."""
    writer = Writer()
    return with_digest(_encoded(writer.document_for, value, model, read), writer.digest(value))


def write_instance(value: object, model: type, read: Callable[[str], Any]) -> tuple[bytes, list[Default]]:
    """The JSON of an instance of the model, and apart from it the defaults that were generated."""
    writer = Writer(send_generated=False, send_tags=unions_in(model).exist, any_bytes=True)
    try:
        text = _encoded(writer.document_for, value, model, read)
    except InvalidInput:  # if JSON cannot tell members apart, the instance itself is stored too
        text = _encoded(writer.document, value)
    frozen = [replace(freeze(each.name, each.value), parent=each.parent, key=each.alias) for each in writer.generated]
    return text, frozen


def secret_texts(value: object) -> set[str]:
    """The strings and numbers that the secrets in a value consist of."""
    texts: set[str] = set()
    for inner in within(value):
        if isinstance(inner, SECRETS):
            with suppress(InvalidInput):
                texts.update(leaves(decode_exactly(to_json_without_generated(inner))))
    return texts


def _encoded(write: Callable[..., Any], *arguments: Any) -> bytes:
    try:
        return encode(write(*arguments))
    except Unwritable as error:
        raise refusal(error.path, error.reason) from None
    except ValueError:
        raise refusal((), "A number has too many digits") from None
