import dataclasses
import json
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import IntEnum
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    Field,
    HttpUrl,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
    computed_field,
    create_model,
    field_serializer,
)

from shunter.codec import ValueCodec, show_output
from tests.codec.support import HIDDEN
from tests.codec.test_reading import Table

T = TypeVar("T")
Doubled = Annotated[int, AfterValidator(lambda number: number * 2)]


class Level(IntEnum):
    LOW = 1


class Pair(NamedTuple):
    left: int
    right: Decimal


@dataclasses.dataclass(frozen=True, slots=True)
class Point:
    x: Decimal


class Box(BaseModel, Generic[T]):
    item: T


class Total(BaseModel):
    count: Doubled = 0
    rate: float | None = None
    price: Decimal = Decimal(0)


class Receipt(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    word: SecretStr = Field(serialization_alias="passWord")
    note: str = Field("", exclude=True)
    totals: list[Total] = []

    @computed_field
    def size(self) -> int:
        return len(self.totals)


class Open(BaseModel, extra="allow"):
    _seen: int = 0


VALUES = [
    *(None, True, 1, 1.0, 10**400, "a\0😀", "#", [], {"a": [1, None]}, {"kind": "model"}),
    *(b"text", b"\xff", bytearray(b"a"), Decimal("1.10"), uuid4(), Path("a/b"), ip_address("::1")),
    *(date(2024, 1, 1), time(1, 2, 3, 4), timedelta(days=-400, microseconds=1), datetime(2024, 1, 1, tzinfo=UTC)),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=5, minutes=30))),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    *((1, (2,)), {1}, frozenset({"a"}), deque([1], 3), {1: "a", "1": "b", (2, 3): None}),
    *(OrderedDict(a=1), Counter("aab"), defaultdict(list, a=[1]), [Decimal(1), None, "1"]),
    *(Level.LOW, Pair(1, Decimal(2)), Point(Decimal(1)), HttpUrl("https://example.com/a"), ByteSize(5)),
    *(Total(count=1), Box[Total](item=Total()), Box(item=(1, 2)), RootModel[list[Doubled]]([1]), Open(more=(1,))),
    *(SecretStr("s"), SecretBytes(b"\xff"), Secret[int](1), Receipt(word="s", note="n", totals=[Total(count=1)])),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("annotated", [True, False])
def test_a_value_loads_as_it_was(value, annotated):
    annotation = type(value) if annotated else Any
    codec = ValueCodec(annotation)
    stored = codec.dump(value)
    loaded = ValueCodec(annotation).load(stored)
    assert (loaded, type(loaded), repr(loaded)) == (value, type(value), repr(value))
    assert codec.dump(value) == stored
    for masked in (True, False):
        json.loads(show_output(stored, masked=masked))


def test_plain_json_is_stored_as_itself():
    assert ValueCodec(dict[str, int]).dump({"a": 1}) == b'{"a":1}'
    assert ValueCodec(None).dump(None) == b"null"


def test_unset_fields_stay_unset():
    codec = ValueCodec(Total)
    for fields in [{}, {"count": 0}, {"rate": None}, {"rate": 1.5}] * 2:
        loaded = codec.load(codec.dump(Total(**fields)))
        assert (loaded, loaded.model_fields_set) == (Total(**fields), set(fields))


def test_a_subclass_loads_as_itself_and_shows_only_what_the_annotation_declares():
    special = create_model("Special", internal=str, __base__=Total)(internal="x")
    codec = ValueCodec(Total)
    for _ in range(2):
        assert codec.load(codec.dump(special)) == special
        assert b"internal" not in show_output(codec.dump(special), masked=False)


def test_private_data_is_kept_and_private_machinery_is_made_anew():
    class Cached(BaseModel):
        _hits: int = 0
        _lock: Any = PrivateAttr(default_factory=threading.Lock)

    value = Cached()
    value._hits = 3
    loaded = ValueCodec(Cached).load(ValueCodec(Cached).dump(value))
    assert loaded._hits == 3
    assert loaded._lock.acquire()


def test_a_table_row_can_be_an_output():
    assert ValueCodec(Table).load(ValueCodec(Table).dump(Table(id=3))).id == 3


def test_a_class_of_the_users_own_is_kept_through_its_annotation():
    class Money:
        def __init__(self, cents):
            self.cents = cents

        def __eq__(self, other):
            return self.cents == other.cents

    codec = ValueCodec(Annotated[Money, PlainValidator(Money), PlainSerializer(lambda money: money.cents)])
    assert codec.load(codec.dump(Money(5))).cents == 5


def test_what_cannot_be_stored_is_a_value_error():
    loop = {}
    loop["a"] = loop["b"] = loop
    codec = ValueCodec(Any)
    codec.dump(Total(rate=1.0, price=1))
    not_finite = [
        Total(rate=float("inf"), price=1),
        Total(rate=1.0, price=1).model_copy(update={"price": Decimal("NaN")}),
    ]
    for value in (float("nan"), [object()], "\ud800", loop, 10**5000, iter([1]), Total, *not_finite):
        with pytest.raises(ValueError):
            codec.dump(value)


def test_another_process_finds_a_loaded_class_and_never_imports_one():
    script = """
import sys
from shunter.codec import ValueCodec
stored = sys.stdin.buffer.read()
try:
    ValueCodec(object).load(stored)
except ValueError:
    print("tests.codec.test_secrets" in sys.modules)
import tests.codec.test_secrets
print(type(ValueCodec(object).load(stored)).__name__)
"""
    from tests.codec.test_secrets import Login

    stored = ValueCodec(Any).dump(Login(word="s"))
    result = subprocess.run([sys.executable, "-c", script], input=stored, capture_output=True, check=True)
    assert result.stdout.split() == [b"False", b"Login"]


def test_a_result_survives_a_renamed_class_and_a_new_field():
    stored = ValueCodec(Total).dump(Total(count=1))
    assert ValueCodec(Total).load(stored.replace(b":Total", b":Former")).count == 2
    grown = create_model("Grown", more=(int, 7), __base__=Total)
    assert ValueCodec(grown).load(stored.replace(b":Total", b":Grown")) == grown(count=1)


def test_an_output_is_shown_whole_by_alias_and_masked_only_for_operators():
    codec, receipt = ValueCodec(Receipt), Receipt(word="s", note="n", totals=[Total()])
    expected = {"id": str(receipt.id), "passWord": "s", "totals": [{"count": 0, "rate": None, "price": "0"}], "size": 1}
    assert json.loads(show_output(codec.dump(receipt), masked=False)) == expected
    assert json.loads(show_output(codec.dump(receipt), masked=True)) == expected | {"passWord": HIDDEN}
    assert set(codec.json_schema()["properties"]) == set(expected)


class Chatty(BaseModel):
    word: SecretStr

    @field_serializer("word")
    def reveal(self, word):
        return word.get_secret_value()


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Any, {"a": [Receipt(word="hunter2")]}),
        (Any, SecretBytes(b"hunter2")),
        (Any, {SecretStr("hunter2"): 1}),
        (Any, [b"\xff", SecretStr("hunter2")]),
        (set[SecretStr], {SecretStr("hunter2")}),
        (Secret[Chatty], Secret[Chatty](Chatty(word="hunter2"))),
        (Chatty, Chatty(word="hunter2")),
        (Chatty, {"word": "hunter2"}),
    ],
)
def test_a_secret_anywhere_in_an_output_reaches_only_its_owner(annotation, value):
    stored = ValueCodec(annotation).dump(value)
    assert b"hunter2" in show_output(stored, masked=False)
    assert b"hunter2" not in show_output(stored, masked=True)


def test_an_annotation_that_pydantic_cannot_describe_allows_anything():
    assert ValueCodec(threading.Thread).json_schema() == {}
    assert ValueCodec(None).json_schema() == {"type": "null"}
