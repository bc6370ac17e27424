"""What the codec assumes about pydantic beyond its public interface. A failure here means that pydantic changed it."""

from typing import Generic, TypeVar, get_args

import pytest
from pydantic import BaseModel, Field, PrivateAttr, RootModel, Secret, SecretStr, create_model
from pydantic_core.core_schema import CoreSchemaFieldType, CoreSchemaType

from shunter.codec import pydantic_internals as internals
from shunter.codec import schemas

T = TypeVar("T")


class Page(BaseModel, Generic[T], extra="allow"):
    item: T = Field(alias="Item")
    size: int = 0
    _seen: list = PrivateAttr(default_factory=list)


def test_every_kind_of_node_has_been_looked_at():
    masked_whole = {"invalid", "call", "arguments", "arguments-v3", "computed-field"}
    assert {*get_args(CoreSchemaType), *get_args(CoreSchemaFieldType)} - masked_whole <= schemas.KNOWN


def test_a_changed_schema_takes_effect_in_nested_models():
    def widen(node, config):
        return {"type": "any"} if node["type"] == "int" else node

    schema = internals.schema_of(create_model("Outer", inner=create_model("Inner", size=int)))
    assert internals.json_validator(schemas.rewrite(schema, widen, {}))(b'{"inner":{"size":"a"}}').inner.size == "a"


@pytest.mark.parametrize(("annotation", "secret"), [(Secret[int], True), (SecretStr, True), (str, False)])
def test_a_secret_is_recognised_in_a_schema(annotation, secret):
    nodes = schemas.nodes(internals.schema_of(create_model("Holder", value=annotation)))
    assert any(map(schemas.is_secret, nodes)) == secret


def test_a_generic_model_gives_its_origin():
    assert [internals.without_parameters(cls) for cls in (Page[int], Page, int)] == [Page, Page, int]


def test_a_built_model_has_all_the_state_of_a_validated_one():
    page = internals.build(Page, {"item": 1, "size": 0}, {"item", "more"}, {"more": 2}, {})
    assert page.__getstate__() == Page(Item=1, more=2).__getstate__()
    assert set(BaseModel.__slots__) <= page.__getstate__().keys()
    assert internals.private_values(page) == {"_seen": []}
    assert internals.build(RootModel[int], {"root": 1}, {"root"}, None, {}) == RootModel[int](1)
