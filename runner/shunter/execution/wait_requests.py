"""What a train that waits asks of whoever keeps its steps, in this process or another.

Requests and replies travel as MessagePack, so a new field needs a default.
"""

from typing import Literal

import msgspec

MAX_STEPS = 10_000  # junctions and waits of a job that waits, all of which are read again at each replay

Kind = Literal["sleep", "signal", "children"]


class _Tagged(msgspec.Struct, tag=True, omit_defaults=True):
    pass


class FailedChild(msgspec.Struct, array_like=True):
    job: bytes  # as JSON


class Outcome(msgspec.Struct, omit_defaults=True):
    """What a wait gave. It is stored in this form. With no field set, its time has come."""

    payload: bytes | None = None
    sender: str | None = None
    roles: str | None = None
    outputs: list[bytes | FailedChild] | None = None
    failed: FailedChild | None = None
    impossible: str | None = None  # why it can never end
    error: bytes | None = None  # the refusal of a child, as `kept_errors` packs it
    outputs_left_out: bool = False  # they are too large to keep twice, and are read from the children


class BeginWait(_Tagged):
    kind: Kind
    target: str  # the signal or the children's train
    name: str | None
    concurrent: bool
    seconds: float | None = None
    until: float | None = None
    digest: bytes = b""  # of the arguments
    count: int = 0  # of the children
    any_order_digest: bytes = b""  # of their inputs, whatever their order
    stop_at_failure: bool = True


class Seal(_Tagged):
    """All the children of the wait have been enqueued."""

    wait: int


class Check(_Tagged):
    waits: list[int]


class Linger(_Tagged):
    """Returns after `seconds`, or as soon as another `Check` may be worthwhile. It changes nothing."""

    seconds: float
    idle: bool  # the train does nothing but wait


class EndWait(_Tagged):
    """Keep what `Check` gave or, with `error`, the refusal of one of the wait's children."""

    wait: int
    turn: int
    error: bytes | None = None


class CancelWait(_Tagged):
    wait: int


class KeepFailure(_Tagged):
    """A junction's failure that the train has caught."""

    name: str
    occurrence: int
    turn: int
    error: bytes


class Suspend(_Tagged):
    waits: list[int]


class Blame(_Tagged):
    """The steps whose error the train failed with. A resumed job takes them anew."""

    junctions: list[tuple[str, int]]
    waits: list[int]


Request = BeginWait | Seal | Check | Linger | EndWait | CancelWait | KeepFailure | Suspend | Blame


class Reply(msgspec.Struct, omit_defaults=True):
    # To `BeginWait`:
    wait: int = 0  # stands for the wait in this run's later requests
    kept: Outcome | None = None
    turn: int | None = None  # of `kept`
    kept_turns: int = 0
    was_cancelled: bool = False
    needs_children: bool = False
    # To `Check`:
    ready: list[tuple[int, Outcome]] = []  # in the order in which they became so
    next_in: float | None = None  # until the first of the others is due
    may_suspend: bool = False
    must_suspend: bool = False  # however short the wait is
