"""Values that other libraries return, as outputs, junction results and inputs."""

import array
import json
import pickle
import sqlite3
from collections import ChainMap
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Flag, StrEnum
from types import MappingProxyType
from typing import Any
from uuid import UUID

import numpy as np
import pytest
import sqlalchemy
from asyncpg.pgproto import pgproto
from asyncpg.protocol.protocol import _create_record
from django.utils.functional import lazystr
from django.utils.safestring import mark_safe
from pydantic import BaseModel, Field, SecretStr

from shunter.codec import ValueCodec, show_output, to_json
from shunter_client import TrainRef
from shunter_client.encoding import encode
from shunter_client.refs import read_output

ID = UUID(int=7)


def subclass(base, *arguments, **options):
    value = type("Own", (base,), {})(*arguments, **options)
    vars(value)["note"] = "of its own"
    return value


class Size(StrEnum):
    BIG = "big"


class Access(Flag):
    READ = 1
    WRITE = 2


class Holder(BaseModel):
    value: Any


class User(BaseModel):
    id: int
    name: str


def shown(stored, masked=False):
    return json.loads(show_output(stored, masked=masked))


@pytest.mark.parametrize(
    ("value", "plain", "as_json"),
    [
        (pgproto.UUID(str(ID)), ID, str(ID)),
        (subclass(Decimal, "1.10"), Decimal("1.10"), "1.10"),
        (subclass(datetime, 2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC), "2024-01-02T00:00:00Z"),
        (subclass(date, 2024, 1, 2), date(2024, 1, 2), "2024-01-02"),
        (subclass(timedelta, days=1), timedelta(days=1), "P1D"),
        *((subclass(type(plain), plain), plain, plain) for plain in ("a", 1, 1.5, [1], {"a": 1})),
        (subclass(bytes, b"a"), b"a", "a"),
        (subclass(set, [1]), {1}, [1]),
        (memoryview(b"a"), b"a", "a"),
        (np.int64(1), 1, 1),
        (np.float32(0.5), 0.5, 0.5),
        (np.float64(0.1), 0.1, 0.1),
        (np.longdouble(2), 2.0, 2.0),
        (np.bool_(True), True, True),
        (np.str_("a"), "a", "a"),
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]], [[1, 2], [3, 4]]),
        (np.datetime64("2024-01-02", "ns"), datetime.fromisoformat("2024-01-02"), "2024-01-02T00:00:00"),
        (array.array("i", [1]), [1], [1]),
        (lazystr("a"), "a", "a"),
        (mark_safe("a"), mark_safe("a"), "a"),
        (MappingProxyType({"a": 1}), {"a": 1}, {"a": 1}),
        (ChainMap({"a": 1}), {"a": 1}, {"a": 1}),
        ({"a": 1}.keys(), ["a"], ["a"]),
        (range(2), [0, 1], [0, 1]),
        (Size.BIG, Size.BIG, "big"),
        (Access.READ | Access.WRITE, Access(3), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_librarys_value_stands_for_a_built_in_one(value, plain, as_json):
    for annotation in (Any, type(plain)):
        codec = ValueCodec(annotation)
        stored = codec.dump(codec.as_declared(value))
        assert (codec.load(stored), type(codec.load(stored)), shown(stored)) == (plain, type(plain), as_json)
    stored = ValueCodec(Holder).dump(Holder(value=[value]))
    assert (ValueCodec(Holder).load(stored), shown(stored)) == (Holder(value=[plain]), {"value": [as_json]})
    assert json.loads(to_json([value])) == json.loads(encode([value]).body) == [as_json]


def from_sqlalchemy(query):
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).one()


def from_sqlite(query):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(query).fetchone()


@pytest.mark.parametrize(
    "fetch", [from_sqlalchemy, from_sqlite, lambda query: _create_record({"id": 0, "name": 1}, (1, "Ada"))]
)
def test_a_row_is_shown_as_an_object_and_loads_as_a_row(fetch):
    row, codec = fetch("select 1 as id, 'Ada' as name"), ValueCodec(Any)
    [loaded] = pickle.loads(pickle.dumps(codec.load(codec.dump([row]))))
    assert (loaded[0], loaded["name"], loaded.name, loaded) == (1, "Ada", "Ada", (1, "Ada"))
    assert shown(codec.dump(row)) == shown(codec.dump(loaded)) == dict(loaded) == {"id": 1, "name": "Ada"}
    assert ValueCodec(list[User]).as_declared([row]) == [User(id=1, name="Ada")]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (from_sqlalchemy("select 1 as id, 2 as id"), "two columns named id"),
        (np.array([1, np.nan]), "must be finite"),
        ((n for n in ()), "generator cannot be stored. Use a list"),
        ([object()], "object cannot be stored. Use a model"),
    ],
)
def test_what_cannot_be_stored_says_why(value, reason):
    with pytest.raises(ValueError, match=reason):
        ValueCodec(Any).dump(value)


class Upload(BaseModel):
    raw: bytes = Field(serialization_alias="content")
    token: SecretStr
    internal: str = Field("", exclude=True)


def test_bytes_that_are_not_text_leave_the_rest_of_an_output_as_declared():
    stored = ValueCodec(Upload).dump(Upload(raw=b"\xff", token="t", internal="i"))
    assert shown(stored) == {"content": "data:application/octet-stream;base64,/w==", "token": "t"}
    assert shown(stored, masked=True)["token"] == "**********"
    assert read_output(TrainRef("upload", None, Upload), shown(stored), ID) == Upload(raw=b"\xff", token="t")


@pytest.mark.parametrize("raw", [b"\xff\x00", bytearray(b"\xff"), b"text", b"data:application/octet-stream;base64,"])
def test_any_bytes_load_as_they_were_and_reach_a_typed_caller(raw):
    codec = ValueCodec(list[bytes])
    assert codec.load(codec.dump([raw])) == [raw]
    assert read_output(TrainRef("raw", None, list[bytes]), shown(codec.dump([raw])), ID) == [raw]
