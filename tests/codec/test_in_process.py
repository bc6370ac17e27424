import dataclasses
import json
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    Base64Str,
    BaseModel,
    BeforeValidator,
    Field,
    Json,
    SecretStr,
    create_model,
    field_serializer,
)

from shunter.codec import InputCodec, TooLarge, same_input, to_json
from shunter.errors import InvalidInput
from tests.codec.support import HIDDEN, LIMIT, run, shown, store


def double(number):
    return number * 2


Doubled = Annotated[int, AfterValidator(double)]


class Colour(Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Part(BaseModel):
    id: UUID = Field(default_factory=uuid4)


class Patch(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    word: SecretStr = Field(alias="passWord")
    note: str = Field("", exclude=True)
    city: str = Field("", validation_alias=AliasPath("address", 0), serialization_alias="town")
    parts: list[Part] = []
    nickname: str | None = None

    @field_serializer("city")
    def shout(self, city):
        return city.upper()


def kept(value, model=None):
    seen, stored = InputCodec(model or type(value)).accept_instance(value, LIMIT)
    loaded = InputCodec(model or type(value)).load(stored)
    assert loaded == seen == value
    assert loaded.model_fields_set == value.model_fields_set
    return loaded, stored


def test_an_instance_keeps_its_secrets_defaults_excluded_and_unset_fields():
    patch = Patch(passWord="s", note="n", address=["c"], parts=[Part(), Part()])
    loaded, stored = kept(patch)
    assert loaded.parts[0].model_fields_set == set()
    assert shown(stored) == {
        "id": str(patch.id),
        "passWord": HIDDEN,
        "note": "n",
        "address": ["c"],
        "parts": [{"id": str(part.id)} for part in patch.parts],
    }


def test_an_instance_is_the_same_input_as_its_json():
    assert same_input(kept(Patch(passWord="s"))[1], store(Patch, {"passWord": "s"}))


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (Doubled, 1),
        (list[Doubled], [1, 2]),
        (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b"),
        (Any, {"id": uuid4(), "pair": (1, Decimal("1.0")), "part": Part()}),
        (bytes, b"\xff\x00"),
        (Base64Str, "aGk="),
        (Json[list[int]], "[1]"),
        (datetime, datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (Part, create_model("Special", more=int, __base__=Part)(more=1)),
        (dict[int, set[str]], {1: {"a", "b", "c"}}),
    ],
)
def test_an_instance_loads_equal_where_its_json_would_not(annotation, given):
    value = create_model("Holder", value=annotation, word=SecretStr, id=(UUID, Field(default_factory=uuid4)))(
        value=given, word="s"
    )
    loaded, stored = kept(value)
    assert type(loaded.value) is type(value.value)
    assert shown(stored)["word"] == HIDDEN


def test_an_unset_list_that_was_appended_to_is_kept():
    patch = Patch(passWord="s")
    patch.parts.append(Part())
    assert kept(patch)[0].parts == patch.parts


def test_a_changed_model_applies_only_its_new_validators_to_an_instance():
    earlier = create_model("Counted", count=Doubled, name=str, id=(UUID, Field(default_factory=uuid4)))
    later = InputCodec(create_model("Counted", name=Annotated[str, AfterValidator(str.upper)], __base__=earlier))
    value, stored = kept(earlier(count=1, name="a"))
    for loaded in (later.load(stored), later.load(later.reaccept(stored, LIMIT)[1])):
        assert (loaded.count, loaded.name, loaded.id) == (2, "A", value.id)
    with pytest.raises(InvalidInput):
        InputCodec(create_model("Counted", name=int, __base__=earlier)).load(stored)


def test_an_instance_meets_the_same_limits():
    codec = InputCodec(Patch)
    with pytest.raises(TooLarge):
        codec.accept_instance(Patch(passWord="s" * 200), 100)
    with pytest.raises(InvalidInput, match="note"):
        codec.accept_instance(Patch(passWord="s").model_copy(update={"note": 1}), LIMIT)


def test_python_values_are_written_as_a_caller_would_send_them():
    value = {
        "id": UUID(int=1),
        "price": Decimal("1.10"),
        "at": datetime(2024, 1, 1, tzinfo=UTC),
        "word": SecretStr("s"),
        "more": (Colour.RED, Point(1), {3, 2}, b"x", 10**30),
        1: None,
    }
    assert json.loads(to_json(value)) == {
        "id": str(UUID(int=1)),
        "price": "1.10",
        "at": "2024-01-01T00:00:00Z",
        "word": "s",
        "more": ["red", {"x": 1}, [2, 3], "x", 10**30],
        "1": None,
    }


def test_a_model_inside_a_dict_keeps_its_values_and_stays_a_patch():
    class Blob(BaseModel, val_json_bytes="base64"):
        raw: bytes
        text: Base64Str

    sent = {"patch": Patch(passWord="s", note="n", address=["c"]), "blob": Blob(raw=b"\xff", text="aGk=")}
    value = run(create_model("Holder", patch=Patch, blob=Blob), to_json(sent))
    assert dict(value) == sent
    assert "nickname" not in value.patch.model_fields_set


def test_what_json_cannot_hold_is_refused_by_name():
    loop = []
    loop.append(loop)
    for bad in (float("nan"), Decimal("inf"), object(), "\ud800", b"\xff"):
        with pytest.raises(InvalidInput) as caught:
            to_json({"a": [bad]})
        assert caught.value.errors[0].field == "a.0"
    for bad in (loop, 10**5000, {1: 1, "1": 2}):
        with pytest.raises(InvalidInput):
            to_json(bad)
