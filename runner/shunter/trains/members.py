"""Checks a train's class, so that a hook which would fail or be skipped is refused when the train is registered."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from shunter.core.callables import VARIADIC, is_async, is_generator, signature_of
from shunter.errors import ConfigurationError
from shunter.trains.policy import Policy
from shunter.trains.signal import Signal
from shunter.trains.train import Debounce, Train

TrainClass = type[Train[Any, Any]]

_HOOK_PARAMETERS = {
    "authorize": ("principal",),
    "authorize_input": ("principal", "input"),
    "queue_subject_key": ("input",),
    "on_queue": ("input", "ctx"),
    "on_end": ("input", "job", "ctx"),
}
_CALLED_ON_THE_CLASS = ("authorize", "authorize_input")
# A method under one of these names would never be called, so its check or its ordering would be silently skipped.
_MISNAMED = {
    "authorise": "authorize",
    "authorise_input": "authorize_input",
    "subject_key": "queue_subject_key",
    "on_enqueue": "on_queue",
    "on_queued": "on_queue",
}


def train_class(definition: object, policy: Policy) -> TrainClass:
    """The class to instantiate for a registered function or class. Its hooks take their arguments by position."""
    if not callable(definition):
        raise ConfigurationError("a train is a function, another callable or a subclass of Train")
    if not isinstance(definition, type):
        return type("FunctionTrain", (Train,), {"run": staticmethod(definition)})
    if not issubclass(definition, Train) or not hasattr(definition, "run"):
        raise ConfigurationError("a class must derive from Train and define run")
    _check_class(definition, policy)
    adapters = {}
    for hook in _HOOK_PARAMETERS:
        if defines(definition, hook):
            _check_hook(definition, hook)
            if adapter := _adapter(definition, hook):
                adapters[hook] = adapter
    if not adapters:
        return definition
    return type(definition.__name__, (definition,), {"__module__": definition.__module__, **adapters})


def defines(cls: type, member: str) -> bool:
    return inspect.getattr_static(cls, member, None) is not inspect.getattr_static(Train, member, None)


def as_bound(cls: type, name: str) -> Any:
    """The member as an instance would give it, to be inspected and never called. No instance is made."""
    member = inspect.getattr_static(cls, name)
    bound = member.__get__(object(), cls) if hasattr(type(member), "__get__") else member
    if not callable(bound):
        raise ConfigurationError(f"{name} must be a method")
    return bound


def _check_class(cls: type, policy: Policy) -> None:
    try:
        signature_of(cls).bind()
    except TypeError:
        raise ConfigurationError("__init__ takes no arguments: declare a service as `name: Inject[...]`") from None
    if inspect.isabstract(cls):
        raise ConfigurationError("the class has abstract methods")
    for wrong, right in _MISNAMED.items():
        if callable(getattr(cls, wrong, None)) and not defines(cls, right):
            raise ConfigurationError(f"{wrong} is never called: name it {right}")
    for option in Policy.model_fields.keys() - policy.model_fields_set:
        if hasattr(cls, option) and _is_meant_as_option(option, getattr(cls, option)):
            raise ConfigurationError(f"the attribute {option} has no effect: pass {option}= to app.train")


def _is_meant_as_option(name: str, value: object) -> bool:
    """A class may well have an attribute under one of the everyday names for its own use."""
    if name == "signals":
        return any(isinstance(one, Signal) for one in (value if isinstance(value, list | tuple | set) else [value]))
    if name == "debounce":
        return isinstance(value, Debounce)
    return name not in ("aliases", "tenant", "expires_in") and not inspect.isroutine(value)


def _check_hook(cls: type, name: str) -> None:
    hook = as_bound(cls, name)
    if is_generator(hook):
        raise ConfigurationError(f"{name} must not yield: the body of a generator would never run")
    if name in _CALLED_ON_THE_CLASS and inspect.isfunction(inspect.getattr_static(cls, name)):
        raise ConfigurationError(f"{name} must be a @classmethod")
    if name in ("on_queue", "on_end") and not is_async(hook):
        raise ConfigurationError(f"{name} must be an async def")
    if name == "queue_subject_key" and is_async(hook):
        raise ConfigurationError("queue_subject_key must be a plain def")


def _adapter(cls: Any, name: str) -> Any:
    """For a hook whose parameters are reordered or keyword-only, a method that takes them in the usual order."""
    usual, signature = _HOOK_PARAMETERS[name], signature_of(as_bound(cls, name))
    parameters = [p for p in signature.parameters.values() if p.kind not in VARIADIC]
    # A parameter with a usual name gets that argument. The other arguments go in order to the other parameters.
    spare = (p.name for p in parameters if p.name not in usual and p.kind is not Parameter.KEYWORD_ONLY)
    receivers = [argument if argument in signature.parameters else next(spare, None) for argument in usual]
    by_position = [p.name for p in parameters if p.kind is not Parameter.KEYWORD_ONLY][: len(usual)]
    adapts = None not in receivers and receivers != by_position

    def arranged(arguments: tuple[object, ...]) -> tuple[list[object], dict[str, object]]:
        values = {str(receiver): value for receiver, value in zip(receivers, arguments, strict=True)}
        return [values.pop(parameter) for parameter in by_position if parameter in values], values

    try:
        positional, keywords = arranged(usual) if adapts else (list(usual), {})
        signature.bind(*positional, **keywords)
    except TypeError:
        raise ConfigurationError(f"{name} must take ({', '.join(usual)})") from None
    if not adapts:
        return None
    member = inspect.getattr_static(cls, name)

    def adapter(owner: Any, *arguments: object) -> Any:
        hook: Callable[..., Any] = member
        if name in _CALLED_ON_THE_CLASS:
            hook = getattr(cls, name)
        elif hasattr(type(member), "__get__"):
            hook = member.__get__(owner, cls)
        positional, keywords = arranged(arguments)
        return hook(*positional, **keywords)

    return classmethod(adapter) if name in _CALLED_ON_THE_CLASS else adapter
