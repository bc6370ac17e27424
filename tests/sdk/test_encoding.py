"""An input that is written by the SDK and read by its own model is the input that the caller passed."""

import dataclasses
import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    AliasChoices,
    AliasPath,
    Base64Bytes,
    BaseModel,
    ConfigDict,
    Field,
    Json,
    PlainSerializer,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    field_serializer,
)
from pydantic.alias_generators import to_camel

from shunter_client import RawJson, encoding, errors


def encode(value):
    return encoding.encode(value).body


def sent(value):
    return json.loads(encode(value))


def arrives_unchanged(model):
    return type(model).model_validate_json(encode(model)) == model


class Colour(Enum):
    RED = "red"


class Login(BaseModel):
    password: SecretStr
    pin: Secret[int] | None = None
    salt: SecretBytes | None = None


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Patch(BaseModel):
    name: str | None = None
    tags: list[str] = Field(default_factory=list)
    labels: list[str] = ["new"]
    pet: Cat = Field(default_factory=Cat)


def test_secrets_are_revealed_at_any_depth():
    login = Login(password="hunter2", pin=1234, salt=b"abc")
    assert sent({"logins": [login], "token": SecretStr("t")}) == {
        "logins": [{"password": "hunter2", "pin": 1234, "salt": "abc"}],
        "token": "t",
    }


def test_a_patch_stays_a_patch():
    assert sent(Patch()) == {}
    assert sent(Patch(name=None, tags=[])) == {"name": None, "tags": []}


def test_a_default_that_was_changed_in_place_is_sent():
    patch = Patch()
    patch.tags.append("a")
    patch.labels.clear()
    assert sent(patch) == {"tags": ["a"], "labels": []}


def test_generated_defaults_are_sent_also_from_within_a_generated_model():
    class Trace(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    class Event(BaseModel):
        day: date = Field(default_factory=lambda: datetime.now(UTC).date())
        trace: Trace = Field(default_factory=Trace)

    event = Event()
    assert sent(event) == {"day": event.day.isoformat(), "trace": {"id": str(event.trace.id)}}


def test_the_tag_of_a_union_member_is_sent_although_it_is_unset():
    class Owner(BaseModel):
        pet: Cat | Dog = Field(discriminator="kind")

    assert sent(Owner(pet=Dog())) == {"pet": {"kind": "dog"}}


def test_fields_go_by_the_names_that_validate_them():
    class Aliased(BaseModel):
        model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)
        order_id: int
        split: int = Field(validation_alias="in", serialization_alias="out")
        either: int = Field(validation_alias=AliasChoices("first", "second"))
        left: int = Field(validation_alias=AliasPath("pair", 0))
        right: int = Field(validation_alias=AliasPath("pair", 1, "value"))

    class ByName(BaseModel):
        model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)
        order_id: int = Field(alias="orderId")

    model = Aliased(order_id=1, split=2, either=3, left=4, right=5)
    assert sent(model) == {"orderId": 1, "in": 2, "first": 3, "pair": [4, {"value": 5}]}
    assert sent(ByName(order_id=1)) == {"order_id": 1}


def test_what_shapes_a_model_for_display_does_not_shape_the_input():
    class Card(BaseModel):
        number: str
        cvc: str = Field(exclude=True)
        limit: Annotated[Decimal, PlainSerializer(float)]

        @field_serializer("number")
        def mask(self, number):
            return "****"

        @computed_field
        def brand(self) -> str:
            return "visa"

    card = Card(number="4111", cvc="123", limit="0.10000000000000000001")
    assert sent(card) == {"number": "4111", "cvc": "123", "limit": "0.10000000000000000001"}


def test_types_with_a_format_of_their_own_are_sent_in_it():
    class Upload(BaseModel):
        model_config = ConfigDict(val_json_bytes="hex")
        raw: bytes

    class Encoded(BaseModel):
        blobs: list[Base64Bytes]
        embedded: Json[list[int]]
        upload: Upload

    assert arrives_unchanged(Encoded(blobs=["YWJjZA==", "/w=="], embedded="[1]", upload=Upload(raw=b"\xff")))


def test_root_models_dataclasses_extras_and_odd_keys_are_sent():
    @pydantic.dataclasses.dataclass
    class Checked:
        token: SecretStr = dataclasses.field(default=Field(alias="Token"))

    @dataclasses.dataclass
    class Plain:
        colours: frozenset

    class Open(BaseModel, extra="allow"):
        pass

    value = [
        RootModel[list[int]]([1]),
        Checked(Token="t"),
        Plain(frozenset({Colour.RED})),
        Open(x=1),
        {Colour.RED: 1, 2: 2},
    ]
    assert sent(value) == [[1], {"Token": "t"}, {"colours": ["red"]}, {"x": 1}, {"red": 1, "2": 2}]


class Everything(BaseModel):
    model_config = ConfigDict(strict=True)
    text: str = ""
    whole: int = 0
    real: float = 0.0
    exact: Decimal | None = None
    at: datetime | None = None
    secret: SecretStr | None = None
    by_id: dict[UUID, int] = Field(default_factory=dict)
    children: list["Everything"] = []


def everything(children):
    offsets = st.integers(-720, 720).map(lambda minutes: timezone(timedelta(minutes=minutes)))
    optional = {
        "text": st.text(),
        "whole": st.integers(-(10**60), 10**60),
        "real": st.floats(allow_nan=False, allow_infinity=False),
        "exact": st.none() | st.decimals(allow_nan=False, allow_infinity=False),
        "at": st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1), timezones=offsets),  # noqa: DTZ001
        "secret": st.text().map(SecretStr),
        "by_id": st.dictionaries(st.uuids(), st.integers(), max_size=2),
        "children": children,
    }
    return st.fixed_dictionaries({}, optional=optional).map(lambda fields: Everything(**fields))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(everything(st.lists(everything(st.just([])), max_size=2)))
def test_any_model_reads_back_with_the_same_values_and_the_same_fields_set(model):
    arrived = Everything.model_validate_json(encode(model))
    assert repr(arrived.exact) == repr(model.exact)
    assert arrived.model_dump(exclude_unset=True) == model.model_dump(exclude_unset=True)


def test_raw_json_keeps_every_digit():
    assert encode(RawJson('\ufeff{"a": 0.10000000000000000001}\r\n')) == b'{"a": 0.10000000000000000001}'


def contains_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    "value",
    [
        {"a": float("nan")},
        {"a": "\ud800"},
        {"a": b"\xff"},
        {"a": object()},
        contains_itself(),
        RawJson('{"a": NaN}'),
        RawJson('{}},{"input":{}'),
        RawJson("[" * 20_000),
    ],
    ids=["nan", "surrogate", "bytes", "object", "loop", "raw nan", "raw spill", "raw depth"],
)
def test_what_is_not_json_is_refused_before_it_is_sent(value):
    with pytest.raises(errors.InvalidInput, match="not valid as JSON"):
        encode(value)
