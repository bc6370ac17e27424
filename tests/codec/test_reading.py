import dataclasses
import logging
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID

import pytest
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    Discriminator,
    Field,
    RootModel,
    Tag,
    create_model,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel
from sqlmodel import Field as Column
from sqlmodel import SQLModel
from typing_extensions import TypedDict

from shunter.codec import InputCodec
from shunter.errors import ConfigurationError
from tests.codec.support import refused, run

T = TypeVar("T")


class Line(BaseModel, frozen=True):
    sku: str


class Order(BaseModel):
    name: str = ""
    price: float = 0
    lines: list[Line] = []
    data: Any = None


class Cat(BaseModel):
    kind: Literal["cat"]
    cat: int = 0


class Dog(BaseModel):
    kind: Literal["dog"]
    bark: str = ""


class Box(BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class PlainLine:
    sku: str


class DictLine(TypedDict):
    sku: str


class TupleLine(NamedTuple):
    sku: str


class SqlLine(SQLModel):
    sku: str


class InitLine(BaseModel):
    sku: str

    def __init__(self, **data):
        super().__init__(**data)


def holding(annotation):
    return create_model("Holder", value=annotation)


@pytest.mark.parametrize("text", [b"", b" \r\n\t", b"\xef\xbb\xbf", b"\xef\xbb\xbf{\r\n}\r\n"])
def test_a_blank_body_is_an_empty_object(text):
    assert run(Order, text) == Order()


def test_null_is_refused_even_by_a_model_that_would_take_it():
    assert refused(RootModel[int | None], b" null\n") == {"": "The input must not be null"}


@pytest.mark.parametrize(
    ("annotation", "wrap", "path"),
    [
        (Line, lambda line: line, "value"),
        (Line | None, lambda line: line, "value"),
        (Line | Cat | int, lambda line: line, "value"),
        (list[Line], lambda line: [line], "value.0"),
        (set[Line], lambda line: [line], "value.0"),
        (tuple[Line, ...], lambda line: [line], "value.0"),
        (tuple[int, Line], lambda line: [1, line], "value.1"),
        (dict[str, list[Line]], lambda line: {"Key": [line]}, "value.Key.0"),
        (RootModel[list[Line]], lambda line: [line], "value.0"),
        (Box[Line], lambda line: {"item": line}, "value.item"),
        (PlainLine, lambda line: line, "value"),
        (DictLine, lambda line: line, "value"),
        (TupleLine, lambda line: line, "value"),
        (SqlLine, lambda line: line, "value"),
        (InitLine, lambda line: line, "value"),
    ],
)
class TestAtAnyDepth:
    def test_fields_match_in_any_case(self, annotation, wrap, path):
        model = holding(annotation)
        assert run(model, {"VALUE": wrap({"Sku": "a"})}) == model(value=wrap({"sku": "a"}))

    def test_a_field_given_twice_is_refused(self, annotation, wrap, path):
        errors = refused(holding(annotation), {"value": wrap({"sku": "a", "SKU": "b"})})
        assert errors == {f"{path}.sku": "Given more than once"}

    def test_an_unknown_field_is_refused_by_name(self, annotation, wrap, path):
        errors = refused(holding(annotation), {"value": wrap({"sku": "a", "Colour": "b"})})
        assert errors[f"{path}.Colour"] == "Unknown field"


@pytest.mark.parametrize(
    "union",
    [
        Cat | Dog,
        Annotated[Cat | Dog, Field(discriminator="kind")],
        Annotated[Annotated[Cat, Tag("cat")] | Annotated[Dog, Tag("dog")], Discriminator(lambda v: v.get("kind"))],
    ],
)
def test_a_tag_is_found_in_any_case(union):
    assert run(holding(union), {"value": {"KIND": "dog", "Bark": "x"}}).value == Dog(kind="dog", bark="x")
    assert "value.cat" in refused(holding(union), {"value": {"Kind": "cat", "CAT": "x"}})


def test_members_of_a_union_may_spell_a_field_differently():
    lower, upper = create_model("Lower", size=int), create_model("Upper", Size=str)
    assert run(holding(lower | upper), {"value": {"SIZE": "big"}}).value == upper(Size="big")
    assert run(holding(lower | upper), {"value": {"SIZE": 1}}).value == lower(size=1)


def test_a_lenient_member_does_not_swallow_another_members_fields():
    class Lenient(BaseModel, extra="ignore"):
        other: int = 0

    assert run(holding(Lenient | Line), {"value": {"SKU": "a"}}).value == Line(sku="a")


def test_the_keys_of_a_mapping_are_data():
    model = holding(dict[str, Any])
    assert run(model, {"Value": {"a": 1, "A": {"Value": 2}}}).value == {"a": 1, "A": {"Value": 2}}
    assert refused(model, b'{"value": {"a": 1, "a": 1}}') == {"value.a": "Given more than once"}


@pytest.mark.parametrize(
    "text",
    [rb'{"name":"a","name":"b"}', rb'{"name":"a","n\u0061me":"b"}', rb'{"name":"a","name":"\u003a"}'],
)
def test_an_exact_repeat_is_refused_however_it_is_written(text):
    assert refused(Order, text) == {"name": "Given more than once"}


def test_a_model_that_sets_extra_keeps_its_choice_and_its_children_keep_theirs():
    class Open(BaseModel, extra="allow"):
        count: int = 0
        line: Line | None = None

    class Deaf(BaseModel, extra="ignore"):
        count: int = 0

    value = run(holding(Open), {"value": {"COUNT": 1, "More": 2, "more": 3}}).value
    assert (value.count, value.model_extra) == (1, {"More": 2, "more": 3})
    assert run(holding(Deaf), {"value": {"Count": 1, "more": 2}}).value == Deaf(count=1)
    assert refused(Deaf, {"count": 1, "Count": 2}) == {"count": "Given more than once"}
    assert refused(Open, {"line": {"sku": "a", "x": 1}}) == {"line.x": "Unknown field"}


def test_reference_markers_mean_nothing_special():
    markers = {"$id": "1", "$ref": "1", "$values": [1]}
    assert run(Order, {"data": markers}).data == markers
    assert set(refused(Order, markers)) == set(markers)


class Aliased(BaseModel, alias_generator=to_camel, populate_by_name=True):
    first_name: str = ""
    size: int = Field(0, validation_alias=AliasChoices("length", "len"))
    city: str = Field("", validation_alias=AliasPath("address", "places", -1, "city"))


def test_aliases_match_in_any_case():
    value = run(Aliased, {"FIRSTNAME": "a", "LEN": 2, "Address": {"Places": [{}, {"CITY": "c"}]}})
    assert (value.first_name, value.size, value.city) == ("a", 2, "c")
    assert run(Aliased, {"First_Name": "a"}).first_name == "a"


@pytest.mark.parametrize("document", [{"firstName": "a", "first_name": "b"}, {"length": 1, "len": 2}])
def test_a_field_given_under_two_of_its_names_is_refused(document):
    assert list(refused(Aliased, document).values()) == ["Given more than once"]


def test_a_strict_model_reads_json_as_json():
    class Strict(BaseModel, strict=True):
        day: date
        pair: tuple[int, int]
        price: Decimal

    document = {"DAY": "2024-02-29", "pair": [1, 2], "price": "1.50"}
    assert run(Strict, document) == Strict(day=date(2024, 2, 29), pair=(1, 2), price=Decimal("1.50"))
    assert set(refused(Strict, document | {"pair": ["1", 2]})) == {"pair.0"}


def test_a_before_validator_may_consume_a_key_that_is_no_field():
    class Renamed(BaseModel):
        name: str
        size: int = 0

        @model_validator(mode="before")
        @classmethod
        def upgrade(cls, data):
            return {"name" if key == "title" else key: value for key, value in data.items()}

    assert run(Renamed, {"title": "a", "SIZE": 1}) == Renamed(name="a", size=1)
    assert refused(Renamed, {"title": "a", "x": 1}) == {"x": "Unknown field"}


@pytest.mark.parametrize(
    ("text", "field", "reason"),
    [
        (b'{"price": NaN}', "price", "finite"),
        (b'{"data": [-Infinity]}', "data.0", "finite"),
        (b'{"data": 1e999}', "data", "finite"),
        (b'{"price": "NaN"}', "price", "finite"),
        (b'{"price": "inf"}', "price", "finite"),
        (b'{"price": ' + b"9" * 400 + b"}", "price", "finite"),
        (b'{"data": ' + b"9" * 5000 + b"}", "data", "too many digits"),
        (rb'{"name": "\ud800"}', "name", "surrogate"),
        (rb'{"data": {"\udc00": 1}}', "data", "surrogate"),
        (b'{"name": "\xff"}', "", "UTF-8"),
        ('{"name": "a"}'.encode("utf-16"), "", "UTF-16"),
        (b'{"name": "a",\n}', "", "line"),
        (b"{} {}", "", "not valid JSON"),
        (b"[" * 20_000 + b"]" * 20_000, "", "64 levels"),
        (b"[" * 20_000, "", "64 levels"),
        (b"[]", "", "object"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_not_plain_json_is_refused_with_its_cause(text, field, reason):
    assert reason in refused(Order, text)[field]


def test_nesting_stops_at_64_levels_and_brackets_in_text_do_not_count():
    def nested(levels):
        return b'{"name":"\\\\\\"' + b"[" * 99 + b'","data":' + b"[" * (levels - 1) + b"]" * (levels - 1) + b"}"

    assert run(Order, nested(64)).name.endswith("[")
    assert "64 levels" in refused(Order, nested(65))[""]


def test_a_refusal_does_not_echo_the_value():
    class Picky(BaseModel):
        pet: Annotated[Cat | Dog, Field(discriminator="kind")]
        id: UUID
        count: int
        word: str
        pin: int

        @field_validator("word", "pin")
        @classmethod
        def never(cls, value):
            raise ValueError(f"{value!r} is taken, and so is {str(value).upper()}")

    errors = refused(Picky, {"pet": {"kind": "zz1"}, "id": "zz2", "count": "zz3", "word": "zz4\n", "pin": 4711})
    assert set(errors) == {"pet", "id", "count", "word", "pin"}
    assert errors["pin"] == "*** is taken, and so is ***"
    assert "z" not in str(errors).lower()


def test_a_validator_that_crashes_is_a_refusal_and_is_logged(caplog):
    class Fragile(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def look_up(cls, value):
            return {}[value]

    for document in ({"name": "hunter2"}, {"NAME": "hunter2"}):
        caplog.clear()
        assert refused(Fragile, document) == {"": "The input could not be validated"}
        assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_a_flood_of_errors_gives_a_short_refusal():
    assert len(refused(Order, dict.fromkeys(range(1000)))) == 20
    assert list(refused(holding(list[int]), {"value": [1] + ["x"] * 1000})) == ["value.1"]


class Add(BaseModel):
    op: Literal["add"] = "add"
    arg: "Add | Negate | int"


class Negate(BaseModel):
    op: Literal["negate"]
    arg: "Add | Negate | int"


class Left(BaseModel):
    arg: "Left | Right | int"


class Right(BaseModel):
    arg: "Left | Right | int"
    flag: bool = False


def chain(levels, leaf, **members):
    for _ in range(levels):
        leaf = {**members, "ARG": leaf}
    return leaf


def test_a_deep_recursive_union_is_read_by_its_literal_field():
    assert isinstance(run(Negate, chain(60, 1, op="negate")).arg.arg, Negate)
    assert isinstance(run(Add, chain(3, 1)).arg, Add)
    assert ".".join(["arg"] * 60) in refused(Negate, chain(60, "x", op="negate"))


def test_a_recursive_union_that_nothing_tells_apart_is_refused_before_it_takes_forever():
    assert isinstance(run(Left, chain(8, 1)).arg, Left)
    assert "discriminator" in refused(Left, chain(60, "x"))[""]


class Table(SQLModel, table=True):
    __tablename__ = "codec_table"
    id: int = Column(primary_key=True)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (dict, "pydantic model"),
        (PlainLine, "pydantic model"),
        (list[Line], "pydantic model"),
        (Table, "table"),
        (create_model("Twins", name=str, Name=str), "letter case"),
        (holding(list[create_model("Twins", a=(str, Field(alias="B")), b=str)]), "letter case"),
        (create_model("Unfinished", value="Nowhere"), "Nowhere"),
    ],
)
def test_a_model_that_cannot_be_read_cannot_be_registered(model, cause):
    with pytest.raises(ConfigurationError, match=cause):
        InputCodec(model)
