"""Keeps an exception so that a replay can raise it again: its class, its text and what can be stored of the rest."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from shunter.codec import ValueCodec
from shunter.execution.failure import text_of

_LARGEST_VALUE = 16_384
_MOST_VALUES = 32
_values = ValueCodec(Any)


class _Kept(msgspec.Struct, omit_defaults=True):
    classes: list[tuple[str, str]]  # the module and name of its class, then of each base
    text: str
    args: bytes | None
    attributes: dict[str, bytes]
    members: "list[_Kept]" = []  # of a group


def pack(error: BaseException) -> bytes:
    return msgspec.msgpack.encode(_describe(error))


def unpack(packed: bytes) -> BaseException:
    """If its class is no longer there, it comes as the nearest base that is."""
    return _rebuild(msgspec.msgpack.decode(packed, type=_Kept))


def _describe(error: BaseException) -> _Kept:
    classes = [(kind.__module__, kind.__qualname__) for kind in type(error).__mro__ if issubclass(kind, BaseException)]
    args, members = error.args, []
    if isinstance(error, BaseExceptionGroup):
        args, members = (error.message,), [_describe(member) for member in error.exceptions[:_MOST_VALUES]]
    elif isinstance(error, ValidationError):
        args = (error.title, [(one["type"], one["msg"], one["loc"]) for one in error.errors()])
    attributes = [(name, stored) for name, value in _attributes(error) if (stored := _stored(value))]
    return _Kept(classes, text_of(error), _stored(args), dict(attributes[:_MOST_VALUES]), members)


def _attributes(error: BaseException) -> Iterator[tuple[str, object]]:
    yield from vars(error).items()
    for name, _ in inspect.getmembers_static(type(error), inspect.ismemberdescriptor):  # such as OSError's errno
        if not name.startswith("__") and (value := getattr(error, name, None)) is not None:
            yield name, value


def _stored(value: object) -> bytes | None:
    try:
        stored = _values.dump(value)
    except ValueError:
        return None
    return stored if len(stored) <= _LARGEST_VALUE else None


def _rebuild(kept: _Kept) -> BaseException:
    args: tuple[Any, ...] = (kept.text,)
    if kept.args:
        with suppress(ValueError):
            args = tuple(_values.load(kept.args))
    if kept.members:
        args = (args[0], [_rebuild(member) for member in kept.members])
    for kind in filter(None, map(_class_named, kept.classes)):
        with suppress(Exception):  # a class may refuse to be made without its constructor, or to be extended
            if kind is ValidationError:
                return _validation_error(*args)
            error = _instance(kind, args, kept)
            return error if text_of(error) == kept.text else _instance(_with_text(kind, kept.text), args, kept)
    return Exception(kept.text)


def _class_named(name: tuple[str, str]) -> type[BaseException] | None:
    """Only among the classes that are loaded, so that stored text never causes an import. The newest counts."""
    found, pending = None, [BaseException]
    for kind in pending:
        pending += type.__subclasses__(kind)
        if (kind.__module__, kind.__qualname__) == name and "_has_kept_text" not in vars(kind):
            found = kind
    return found


def _instance(kind: type[BaseException], args: tuple[Any, ...], kept: _Kept) -> BaseException:
    """Its own constructor is not called, since that need not take what `args` holds."""
    builtin = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    object.__setattr__(error, "args", args)
    for name, stored in kept.attributes.items():
        with suppress(ValueError, AttributeError, TypeError):
            object.__setattr__(error, name, _values.load(stored))
    return error


def _with_text(kind: type[BaseException], text: str) -> type[BaseException]:
    """For a class that makes its text from something that could not be stored."""
    members = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "_has_kept_text": True}
    return type(kind.__name__, (kind,), members | {"__str__": lambda _: text})


def _validation_error(title: str, problems: list[tuple[Any, Any, Any]]) -> ValidationError:
    details = [
        InitErrorDetails(type=PydanticCustomError(kind, message), loc=tuple(place), input=None)
        for kind, message, place in problems
    ]
    return ValidationError.from_exception_data(title, details, hide_input=True)
