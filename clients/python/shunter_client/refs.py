"""The name of a train or a signal, together with its types."""

import base64
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema
from typing_extensions import TypeForm, TypeVar  # comes with pydantic

from shunter_client.errors import UnexpectedResponse
from shunter_client.writing.document import BINARY_PREFIX

# The defaults make a call that names its train by a plain string untyped, rather than an error.
In = TypeVar("In", default=Any, contravariant=True)
Out = TypeVar("Out", default=Any)


@dataclass(frozen=True)
class TrainRef(Generic[In, Out]):
    """`TrainRef("orders.total", Order, Total)`: calls take an `Order` and give a `Total`.

    For a train that takes no input, `input` is `None`.
    """

    name: str
    input: TypeForm[In]
    output: TypeForm[Out]

    @cached_property
    def _outputs(self) -> SchemaValidator:
        # Without the keyword, each model's own validator would be used in place of the changed schema.
        return SchemaValidator(_for_outputs(TypeAdapter(self.output).core_schema), _use_prebuilt=False)

    def _read_output(self, output: object) -> Out:
        text = json.dumps(output)  # a strict model takes a date or a UUID from JSON, but not from a Python string
        try:
            return cast(Out, self._outputs.validate_json(text, by_alias=True, by_name=True))
        except ValidationError:
            # A server that has added a field must not break the callers that do not know of it yet.
            return cast(Out, self._outputs.validate_json(text, by_alias=True, by_name=True, extra="ignore"))


@dataclass(frozen=True)
class SignalRef(Generic[In]):
    """`SignalRef("approved", Approval)`: `signal` takes an `Approval`. For a signal with no payload it is `None`."""

    name: str
    payload: TypeForm[In]


def _for_outputs(schema: Any) -> Any:
    """A schema that reads what the server writes: serialization aliases, and data URLs for bytes."""
    if type(schema) in (list, tuple):
        return type(schema)(map(_for_outputs, schema))
    if type(schema) is not dict:
        return schema
    changed = {key: _for_outputs(value) for key, value in schema.items()}
    if isinstance(written := schema.get("serialization_alias"), str):
        read = schema.get("validation_alias", written)
        others = [[read]] if isinstance(read, str) else read if isinstance(read[0], list) else [read]
        changed["validation_alias"] = [[written], *others]
    if schema.get("type") == "bytes":
        ref = changed.pop("ref", None)
        return core_schema.no_info_before_validator_function(_from_data_url, changed | {"strict": False}, ref=ref)
    return changed


def _from_data_url(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(BINARY_PREFIX):
        return base64.b64decode(value.removeprefix(BINARY_PREFIX))
    return value


def name_of(ref: str | TrainRef[Any, Any] | SignalRef[Any]) -> str:
    return ref if isinstance(ref, str) else ref.name


def read_output(train: str | TrainRef[Any, Out] | None, output: object, job_id: object) -> Out:
    if not isinstance(train, TrainRef):
        return cast(Out, output)
    try:
        return train._read_output(output)
    except ValidationError as error:
        detail = f"The job succeeded, but its output does not fit the reference to {train.name}: {reasons(error)}"
        raise UnexpectedResponse(detail, {"job_id": str(job_id)}) from None


def reasons(error: ValidationError) -> str:
    """What was wrong and where, without the values, which may be secret."""
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in error.errors())
