"""All that the codec needs of pydantic and that pydantic offers no public interface for.

tests/codec/test_pydantic_internals.py fails when a new pydantic changes any of it.
"""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined, SchemaValidator

_set = object.__setattr__


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return dict(model.__pydantic_core_schema__)


def json_validator(schema: dict[str, Any]) -> Callable[[bytes], Any]:
    """Validates by the schema as given. By default, pydantic would use each nested model's own validator."""
    return SchemaValidator(schema, _use_prebuilt=False).validate_json


def validates_generic_secret(function: object) -> bool:
    """Whether this is the function by which pydantic makes a `Secret[...]`."""
    return getattr(function, "__qualname__", "").startswith("Secret.__get_pydantic_core_schema__")


def without_parameters(cls: Any) -> Any:
    """`Page` for the generic model `Page[int]`, and anything else as it is."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def private_values(model: BaseModel) -> dict[str, Any]:
    return model.__pydantic_private__ or {}


def build(cls: type[BaseModel], fields: dict[str, Any], given: set[str], extra: Any, private: Any) -> BaseModel:
    """An instance with this state. `model_construct` would look names up as aliases, and run `model_post_init`."""
    if cls.model_config.get("table"):  # SQLAlchemy must see it built; tables do not validate
        model = cls(**fields)
        _set(model, "__pydantic_fields_set__", given)
        return model
    defaults = {
        name: attribute.get_default(call_default_factory=True, validated_data=fields)
        for name, attribute in cls.__private_attributes__.items()
        if name not in private
    }
    private = {name: value for name, value in defaults.items() if value is not PydanticUndefined} | private
    model = cls.__new__(cls)
    _set(model, "__dict__", fields)
    _set(model, "__pydantic_fields_set__", given)
    if not cls.__pydantic_root_model__:
        _set(model, "__pydantic_extra__", extra or ({} if cls.model_config.get("extra") == "allow" else None))
    if cls.__private_attributes__ or not cls.__pydantic_root_model__:
        _set(model, "__pydantic_private__", private if cls.__private_attributes__ else None)
    return model
