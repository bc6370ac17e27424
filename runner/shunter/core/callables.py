"""What a user's callable is and takes, be it a function, a method, a partial or an object, decorated or not."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, ForwardRef, NamedTuple, get_type_hints

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

# From Python 3.14, reading annotations evaluates them, unless undefined names are asked for as forward references.
if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
    _annotations = functools.partial(get_annotations, format=Format.FORWARDREF)
else:
    _signature, _annotations = inspect.signature, inspect.get_annotations


class Unresolved(NamedTuple):
    """An annotation that cannot be evaluated, such as one whose import is under `if TYPE_CHECKING:`."""

    written: Any  # a string, or a type with a forward reference in it
    reason: str

    @property
    def text(self) -> str:
        return self.written.__forward_arg__ if isinstance(self.written, ForwardRef) else str(self.written)


def layers(fn: Any) -> Iterator[Any]:
    """The callable, and then each one that it passes the call to."""
    seen = set()
    while id(fn) not in seen:
        seen.add(id(fn))
        yield fn
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            fn = fn.__func__
        else:
            call = None if isinstance(fn, type) else inspect.getattr_static(fn, "__call__", None)
            if callable(wrapped := getattr(fn, "__wrapped__", None)):
                if inspect.isfunction(call):  # a decorator that is written as a class
                    yield call
                fn = wrapped
            elif inspect.isfunction(call):
                fn = call


def is_async(fn: Any) -> bool:
    """Whether a call gives something to await. A plain decorator over an async def is taken to pass that on."""
    for layer in layers(fn):
        if inspect.iscoroutinefunction(layer):
            return True
        if _runs_its_own_loop(layer):
            return False
    return False


def is_generator(fn: Any) -> bool:
    """Whether a generator function is behind it, whose body a call alone does not run."""
    return any(inspect.isgeneratorfunction(layer) or inspect.isasyncgenfunction(layer) for layer in layers(fn))


def name_of(fn: Any) -> str:
    named = next((layer for layer in layers(fn) if not isinstance(layer, functools.partial)), fn)
    return str(getattr(named, "__name__", type(named).__name__))


def signature_of(fn: Callable[..., Any]) -> inspect.Signature:
    """The parameters that a caller must supply, and the result. An annotation is a type or `Unresolved`."""
    signature, outermost = _signature(fn), _signature(fn, follow_wrapped=False) if _is_python(fn) else None
    # A decorator that lists fewer or more parameters than its function supplies or uses the others itself.
    lists_its_own = outermost and not any(p.kind in VARIADIC for p in outermost.parameters.values())
    if outermost and lists_its_own and len(outermost.parameters) != len(signature.parameters):
        signature = outermost
    *_, innermost = layers(fn)
    names = getattr(innermost, "__globals__", {})
    return signature.replace(
        parameters=[p.replace(annotation=_resolved(p.annotation, names)) for p in signature.parameters.values()],
        return_annotation=_resolved(signature.return_annotation, names),
    )


def attribute_types(cls: type) -> dict[str, Any]:
    """The annotations of a class and its bases. Each is a type or `Unresolved`."""
    types: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        names = {**vars(base), **getattr(sys.modules.get(base.__module__), "__dict__", {})}
        types |= {name: _resolved(annotation, names) for name, annotation in _annotations(base).items()}
    return types


def _resolved(annotation: Any, names: dict[str, Any]) -> Any:
    """One at a time, so that an annotation which Shunter does not need cannot hide those that it does."""
    if annotation is Parameter.empty:
        return annotation
    try:
        return get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), names, include_extras=True)["it"]
    except (NameError, AttributeError, TypeError, SyntaxError) as error:
        return Unresolved(annotation, str(error))


def _is_python(fn: Any) -> bool:
    return inspect.isfunction(getattr(fn, "__func__", fn))


def _runs_its_own_loop(fn: Any) -> bool:
    """Whether it is a decorator that makes an async def blocking, as `asyncio.run(fn(...))` does."""
    names = set(fn.__code__.co_names) if inspect.isfunction(fn) else set()
    calls_run = "run" in names and not names.isdisjoint(("asyncio", "anyio", "trio", "uvloop", "Runner"))
    return calls_run or not names.isdisjoint(("run_until_complete", "async_to_sync", "run_coroutine_threadsafe"))
