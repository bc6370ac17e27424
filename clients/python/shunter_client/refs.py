"""A train's name together with its types."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, cast

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypeForm, TypeVar  # comes with pydantic

from shunter_client.errors import UnexpectedResponse

# The defaults make a call that names its train by a plain string untyped, rather than an error.
In = TypeVar("In", default=Any, contravariant=True)
Out = TypeVar("Out", default=Any)


@dataclass(frozen=True)
class TrainRef(Generic[In, Out]):
    """`TrainRef("orders.total", Order, Total)`: calls take an `Order` and give a `Total`."""

    name: str
    input: TypeForm[In]
    output: TypeForm[Out]

    @cached_property
    def _outputs(self) -> TypeAdapter[Out]:
        return TypeAdapter(self.output)

    def _read_output(self, output: object) -> Out:
        text = json.dumps(output)  # a strict model takes a date or a UUID from JSON, but not from a Python string
        try:
            return self._outputs.validate_json(text, by_name=True)
        except ValidationError:
            # A server that has added a field must not break the callers that do not know of it yet.
            return self._outputs.validate_json(text, by_name=True, extra="ignore")


def name_of(train: str | TrainRef[Any, Any]) -> str:
    return train if isinstance(train, str) else train.name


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
