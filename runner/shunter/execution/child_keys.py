"""Idempotency keys for a run's children, so that a later attempt, or a repeat after an outage, makes none twice."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from pydantic import BaseModel

from shunter.codec import to_json
from shunter.codec.flatten import within
from shunter.codec.syntax import decode_exactly
from shunter.codec.wire import to_json_without_generated
from shunter.codec.writing.unions import unions_in
from shunter.core.options import Options
from shunter.errors import InvalidInput
from shunter.execution.run import Child, Run
from shunter.trains.train import TrainName

CHILDREN_AT_ONCE = 1000


class ChildKeys:
    """A key stands for the job, the junction that the call is in, the input, and how often that input has occurred.

    Admission adds the train. Each junction counts for itself, because a finished one is skipped with its enqueues.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._job_id = run.origin_id
        self._counts: defaultdict[object, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        principal = run.principal
        self._may_follow_0_1 = run.attempt > 1 and principal is not None and principal.id.startswith("schedule:")

    def assign(self, train: TrainName, path: str, items: list[tuple[object, Options]]) -> list[Child]:
        name, children = self._run.catalog.name_of(train), []
        scope = f"{self._job_id} {path}\0".encode()
        for input, options in items:
            if options.idempotency_key is not None:
                children.append(Child(input, options))
                continue
            input, content = identified(input)
            old_key = self._key_in_0_1(train, path, input) if self._may_follow_0_1 and content else None
            digest = hashlib.sha256(scope + content).hexdigest()
            key = f"{digest} {next(self._counts[name, digest])}"
            children.append(Child(input, options._replace(idempotency_key=key), True, old_key))
        return children

    def _key_in_0_1(self, train: TrainName, path: str, input: object) -> str:
        """Only a schedule's run had the same keys on every attempt."""
        digest = hashlib.sha256(f"{self._job_id} 0 {path}".encode() + to_json(input)).hexdigest()
        return f"{digest} {next(self._counts[train, digest])}{'' if isinstance(train, str) else ' defined'}"


def by_position(scope: str, start: int, children: Sequence[Child]) -> list[Child]:
    """The children of a wait are known by their place in it, whatever their inputs."""
    return [
        Child(input, options._replace(idempotency_key=f"{scope} {position}"), True)
        if options.idempotency_key is None
        else Child(input, options)
        for position, (input, options, *_) in enumerate(children, start)
    ]


def identified(input: object) -> tuple[object, bytes]:
    """The input to enqueue, and its identity. That is empty if admission will refuse the input, and say why."""
    with suppress(InvalidInput):
        if any(isinstance(part, Iterator) for part in within(input)):
            input = to_json(input)  # a generator can be read only once
        return input, identity_of(input)
    return input, b""


def identity_of(input: object) -> bytes:
    """The input's JSON with its keys and sets in order, and without the defaults that were generated."""
    if isinstance(input, BaseModel) and not unions_in(type(input)).exist:
        return _sorted_json(input)
    # Two members of a union may have the same JSON, so the classes of the models inside the input count too.
    inner = (part for part in within(input) if isinstance(part, BaseModel) and part is not input)
    members = sorted({type(model).__name__.encode() + _sorted_json(model) for model in inner})
    return b"\0".join([_sorted_json({} if input is None else input), *members])


def _sorted_json(value: object) -> bytes:
    text = value if isinstance(value, bytes) else to_json_without_generated(value)
    try:
        return msgspec.json.encode(decode_exactly(text), order="sorted")
    except (ValueError, RecursionError):
        return text
