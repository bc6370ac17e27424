"""An input as the bytes that are sent."""

import dataclasses
import json
from typing import Any, NamedTuple, NoReturn

from pydantic_core import to_json

from shunter_client.errors import InvalidInput
from shunter_client.refs import SignalRef, TrainRef
from shunter_client.writing.document import TOO_DEEP, Unwritable
from shunter_client.writing.writer import Writer


@dataclasses.dataclass(frozen=True)
class RawJson:
    """An input that is JSON text already. It is sent as it is, so every digit of a number is kept."""

    text: str = dataclasses.field(repr=False)


class Encoded(NamedTuple):
    body: bytes
    digest: str | None = None
    """Stands for the input less its generated defaults, which differ when a caller builds it again for a repeat."""


def encode(
    value: object, ref: str | TrainRef[Any, Any] | SignalRef[Any] = "", *, send_generated: bool = True
) -> Encoded:
    """Refuses here what is not JSON at all, since in a batch it would spoil the items around it."""
    if value is None:
        return Encoded(b"{}")
    field = ""
    try:
        if isinstance(value, RawJson):
            return Encoded(_checked(value.text).encode())
        writer = Writer(send_generated=send_generated)
        model = type(value) if isinstance(ref, str) else ref.input if isinstance(ref, TrainRef) else ref.payload
        document = writer.document_for(value, model)
        return Encoded(to_json(document), writer.digest(value))
    except Unwritable as error:
        field, reason = ".".join(map(str, error.path)), error.reason
    except RecursionError:
        reason = TOO_DEEP
    except UnicodeError:
        reason = "it holds a lone surrogate, or bytes that are not UTF-8"
    except json.JSONDecodeError as error:
        reason = f"{error.msg} at {f'line {error.lineno}, ' if error.lineno > 1 else ''}column {error.colno}"
    except (TypeError, ValueError) as error:
        reason = str(error)
    detail = f"The input is not valid as JSON: {f'{field}: ' if field else ''}{reason}."
    raise InvalidInput(detail, {"errors": [{"field": field, "reason": reason}]})


def _checked(text: str) -> str:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    text = text.removeprefix("\ufeff").rstrip(" \t\r\n") or "{}"
    json.loads(text, parse_constant=refuse, parse_int=str, parse_float=str)
    return text
