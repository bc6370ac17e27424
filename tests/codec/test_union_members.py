"""An instance arrives as the same member of its union, and a repeat that is built anew is the same input."""

import dataclasses
import json
import os
import subprocess
import sys
from enum import Enum
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, create_model
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from shunter.codec import InputCodec, same_input, with_digest
from shunter.errors import InvalidInput, InvalidRequest
from shunter_client import TrainRef, errors
from shunter_client.encoding import encode
from tests.codec.support import LIMIT


def member(name, **fields):
    return create_model(name, cents=int, note=(str, ""), **fields)


class Way(Enum):
    IN = "in"
    OUT = "out"


Card, Refund = member("Card", kind=(Literal["card"], "card")), member("Refund", kind=(Literal["refund"], "refund"))
Coin, Bill = member("Coin", kind=(Literal["a", "b"], "a")), member("Bill", kind=(Literal["c", "d"], "c"))
Inward, Outward = member("In", way=(Literal[Way.IN], Way.IN)), member("Out", way=(Literal[Way.OUT], Way.OUT))
Gift, Loan = member("Gift", wrapped=(bool, False)), member("Loan", rate=(int, 0))
Left, Right = member("Left"), member("Right")


def through_the_sdk(model, value):
    return InputCodec(model).accept(with_digest(*encode(value, TrainRef("train", model, None))), LIMIT)[1]


def in_process(model, value):
    return InputCodec(model).accept_instance(value, LIMIT)[1]


sending = pytest.mark.parametrize("send", [through_the_sdk, in_process])


@sending
@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize(
    ("union", "cls"),
    [
        (Card | Refund, Refund),
        (Annotated[Card | Refund, Field(discriminator="kind")], Refund),
        (Coin | Bill, Bill),
        (Annotated[Coin | Bill, Field(discriminator="kind")], Bill),
        (Inward | Outward, Outward),
        (Annotated[Inward | Outward, Field(discriminator="way")], Outward),
        (Gift | Loan | None, Loan),
        (Left | Loan, Loan),
        (Annotated[Gift | Loan, Field(union_mode="left_to_right")], Loan),
    ],
)
def test_a_member_arrives_as_itself_at_any_depth(send, as_dict, union, cls):
    inner = create_model("Inner", many=dict[str, list[union]])
    model = create_model("Payment", how=union, inner=inner)
    fields = {"how": cls(cents=5), "inner": inner(many={"a": [cls(cents=6)]})}
    arrived = InputCodec(model).load(send(model, fields if as_dict else model(**fields)))
    assert (type(arrived.how), type(arrived.inner.many["a"][0])) == (cls, cls)
    assert arrived == model(**fields)
    assert "note" not in arrived.how.model_fields_set


@sending
def test_a_member_may_be_the_whole_input(send):
    model = RootModel[Gift | Loan]
    assert type(InputCodec(model).load(send(model, Loan(cents=1))).root) is Loan


def test_a_member_keeps_its_class_when_the_model_has_changed_since():
    model = create_model("Payment", how=Card | Refund)
    later = create_model("Payment", locale=(str, "en"), __base__=model)
    assert type(InputCodec(later).load(in_process(model, model(how=Refund(cents=5)))).how) is Refund


def test_members_that_json_cannot_tell_apart_are_kept_whole_or_refused():
    model = create_model("Payment", how=Left | Right)
    assert type(InputCodec(model).load(in_process(model, model(how=Right(cents=1)))).how) is Right
    with pytest.raises(InvalidInput, match="A Right would arrive as a Left"):
        in_process(model, {"how": Right(cents=1)})
    with pytest.raises(errors.InvalidInput, match="A Right would arrive as a Left"):
        encode(model(how=Right(cents=1)))


@sending
def test_typed_dicts_and_dataclasses_go_by_the_aliases_of_their_holder(send):
    class Address(TypedDict):
        post_code: SecretStr

    @dataclasses.dataclass
    class Name:
        first_name: str

    class Person(BaseModel, alias_generator=to_camel):
        address: Address
        name: Name
        free: dict[str, Any]

    person = Person(address={"postCode": "N1"}, name=Name("Ada"), free={"post_code": 1})
    assert InputCodec(Person).load(send(Person, person)) == person


class Trace(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    note: str = ""


class Event(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    trace: Trace = Field(default_factory=Trace)
    ids: list[UUID] = Field(default_factory=lambda: [uuid4()])
    steps: list[str] = Field(default_factory=lambda: ["first"])
    tags: set[str] = set()


@sending
@pytest.mark.parametrize("build", [lambda: Event(tags={"a", "b"}), lambda: {"trace": Trace()}])
def test_generated_defaults_arrive_but_do_not_make_a_repeat_another_input(send, build):
    stored = send(Event, sent := build())
    assert InputCodec(Event).load(stored).trace == dict(sent)["trace"]
    assert same_input(stored, send(Event, build()))
    assert same_input(InputCodec(Event).reaccept(stored, LIMIT)[1], send(Event, build()))


@sending
@pytest.mark.parametrize(
    "change",
    [
        lambda event: setattr(event, "id", uuid4()),
        lambda event: setattr(event.trace, "note", "changed"),
        lambda event: event.steps.append("second"),
        lambda event: event.tags.add("a"),
    ],
)
def test_what_the_caller_changed_makes_another_input(send, change):
    change(event := Event())
    assert InputCodec(Event).load(send(Event, event)) == event
    assert not same_input(send(Event, Event()), send(Event, event))


@pytest.mark.parametrize("digest", ["", "a b", "a" * 65, 5])
def test_a_malformed_digest_is_refused(digest):
    with pytest.raises(InvalidRequest, match="input digest"):
        with_digest(b"{}", digest)


@pytest.mark.slow
def test_processes_with_other_hash_seeds_send_the_same():
    script = """
import json, uuid, pydantic
from shunter_client.encoding import encode
class Tagged(pydantic.BaseModel):
    id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    tags: set[frozenset[str]]
tags = {frozenset("abc"), frozenset("def"), frozenset("ghi")}
print(json.dumps([encode({"tags": tags}).body.decode(), encode(Tagged(tags=tags)).digest]))
"""
    first, second = (
        json.loads(subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}))
        for seed in "12"
    )
    assert first == second
    assert all(first)
