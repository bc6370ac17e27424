"""Which of `run`'s parameters take the input, the context and services, and how each is passed."""

import functools
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from shunter.core.callables import VARIADIC, Unresolved, layers, signature_of
from shunter.errors import ConfigurationError
from shunter.trains.services import injected

_CONTEXT = re.compile(r"\b(Sync)?RunContext\b")
_INJECT = re.compile(r"\bInject\[")


class RunParameters:
    def __init__(self, run: Callable[..., Any], has_declared_input: bool) -> None:
        signature = signature_of(run)
        preset = {name for layer in layers(run) if isinstance(layer, functools.partial) for name in layer.keywords}
        named = [p for p in signature.parameters.values() if p.kind not in VARIADIC and p.name not in preset]

        self.services = services_among({p.name: p.annotation for p in named})
        others = [p for p in named if p.name not in self.services]
        self.context = next((p.name for p in others if p.name == "ctx" or _is_context(p.annotation)), None)
        others = [p for p in others if p.name != self.context]
        required = [p for p in others if p.default is Parameter.empty]
        if len(required) > 1:
            raise ConfigurationError(
                f"run takes an input, `ctx` and Inject[...] parameters, but not {required[1].name}"
            )
        optional = [p for p in others if has_declared_input or p.annotation is not Parameter.empty]
        input = next(iter(required or optional), None)

        variadic = next((p for p in signature.parameters.values() if p.kind is Parameter.VAR_POSITIONAL), None)
        if variadic and not named:
            if not has_declared_input:
                raise ConfigurationError(
                    f"run takes only *{variadic.name}, so its input is unknown. A decorator needs functools.wraps"
                )
            input = variadic

        self.input = input.name if input else None
        self.input_annotation = input.annotation if input else type(None)
        self.output_annotation = signature.return_annotation
        # Decorators often look for the input in `args` and for the rest in `kwargs`, so that is how they are passed.
        positional = [p for p in signature.parameters.values() if p.kind < Parameter.KEYWORD_ONLY]
        while positional and not (positional[-1] is input or positional[-1].kind is Parameter.POSITIONAL_ONLY):
            positional.pop()
        self._positional = [(p.name, p.default) for p in positional]
        self._is_usual = [p.name for p in positional] == ([self.input] if self.input else [])

    def arrange(self, input: object, keywords: dict[str, Any]) -> tuple[Any, ...]:
        """The positional arguments. `keywords` holds the context and services, and is changed to fit them."""
        if self._is_usual:
            return (input,) if self.input else ()
        if self.input:
            keywords[self.input] = input
        return tuple(keywords.pop(name, default) for name, default in self._positional)


def services_among(annotations: dict[str, Any]) -> dict[str, Any]:
    """The type of each service that these annotations ask for."""
    for name, hint in annotations.items():
        if isinstance(hint, Unresolved) and (_INJECT.search(hint.text) or injected({name: hint.written})):
            raise must_be_resolved(hint)
    return injected(annotations)


def must_be_resolved(annotation: Unresolved) -> ConfigurationError:
    return ConfigurationError(
        f"the annotation {annotation.text} is read now, and {annotation.reason}. "
        "Define or import it above, at module level and not under TYPE_CHECKING"
    )


def _is_context(annotation: object) -> bool:
    """By name, since the contexts belong to a higher layer and a user may import them only for type checking."""
    if isinstance(annotation, Unresolved):
        return bool(_CONTEXT.search(annotation.text))
    is_ours = isinstance(annotation, type) and annotation.__module__.startswith("shunter.")
    return is_ours and bool(_CONTEXT.fullmatch(getattr(annotation, "__name__", "")))
