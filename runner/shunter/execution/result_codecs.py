"""The codec for a junction's result, from the return annotation of its function."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, get_type_hints

from shunter.codec import ValueCodec

_codecs: dict[object, ValueCodec] = {}


def result_codec(fn: Callable[..., Any]) -> ValueCodec:
    if type(fn) is FunctionType and not fn.__dict__ and (known := _codecs.get(fn.__code__)):  # it wraps nothing
        return known
    while isinstance(fn := inspect.unwrap(fn), functools.partial):
        fn = fn.func
    if not (inspect.isroutine(fn) or isinstance(fn, type)):
        fn = inspect.unwrap(type(fn).__call__)
    code = getattr(fn, "__code__", None)  # the same for every closure and bound method of one definition
    if code not in _codecs:
        _codecs[code] = ValueCodec(_return_type(fn) if code else Any)
    return _codecs[code]


def _return_type(fn: Callable[..., Any]) -> Any:
    """The parameters' annotations are not read, since they may be imported only for the type checker."""
    only_return = SimpleNamespace(__annotations__={"return": fn.__annotations__.get("return", Any)})
    try:
        return get_type_hints(only_return, fn.__globals__, include_extras=True)["return"]
    except NameError:
        return Any
