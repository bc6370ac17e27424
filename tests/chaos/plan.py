"""What a seed decides: the jobs, who sends them how, and the faults. Timing is left to the machine."""

import itertools
import random
from typing import NamedTuple

LEASE = 4.0
APIS = ("api-1", "api-2")
WORKERS = ("worker-1", "worker-2", "worker-3")
DATABASE, EVERYONE = "postgres", "everyone"
OLD_LIMIT, NEW_LIMIT = 2, 4  # the concurrency of the train `limited`, before and after the deploy

# Each train's share of the bursts, and how many of its bursts have a subject.
_MIX = {
    "plain": (36, 0),
    "keyed": (20, 1),
    "threaded": (3, 1),
    "hooked": (12, 0.3),
    "transacting": (4, 0.3),
    "deferred": (8, 0.3),
    "failing": (3, 0.3),
    "retrying": (4, 0.7),
    "junctions": (4, 0.3),
    "once": (3, 0.3),
    "mail": (4, 0.3),
    "limited": (2, 0),
}
_SUBJECTS = 200
# These faults show nothing unless traffic goes on all through them. The others count as 1.
_TRAFFIC = {"failover": 7, "clock": 3, "deploy": 3}


class Order(NamedTuple):
    key: str
    train: str
    subject: str | None = None
    priority: int = 0
    seconds: float = 0.0  # how long a run takes
    delay: float = 0.0
    refused: bool = False  # by its hook, after that has written its row
    twice: bool = False  # sent to both replicas at once
    cancelled: bool = False


class Burst(NamedTuple):
    orders: list[Order]
    api: int
    folded: bool
    in_turn: bool  # each order waits for the answer to the one before


class Fault(NamedTuple):
    kind: str
    target: str
    seconds: float  # for how long the target stays down, frozen or changed


def bursts(seed, jobs):
    """Enough for at least `jobs` accepted jobs."""
    dice, numbers, planned = random.Random(f"jobs {seed}"), itertools.count(), []
    while jobs > 0:
        (train,) = dice.choices(list(_MIX), [share for share, _ in _MIX.values()])
        subject = f"subject-{dice.randrange(_SUBJECTS)}" if dice.random() < _MIX[train][1] else None
        folded, in_turn = dice.random() < 0.85, bool(subject) and dice.random() < 0.3
        size = dice.randint(2, 40 if folded and not in_turn else 6)
        orders = [_order(dice, f"key-{next(numbers)}", train, subject) for _ in range(size)]
        planned.append(Burst(orders, dice.randrange(2), folded, in_turn))
        jobs -= sum(not order.refused for order in orders)
    return planned


def _order(dice, key, train, subject):
    (seconds,) = dice.choices((0, 0.01, 0.1, 2), (50, 38, 10, 2))
    return Order(
        key,
        train,
        subject,
        priority=dice.choice((0, 0, 0, 5)),
        seconds=seconds,
        delay=dice.uniform(0, 3) if train == "plain" and dice.random() < 0.05 else 0.0,
        refused=train in ("hooked", "transacting", "deferred") and dice.random() < 0.05,
        twice=dice.random() < 0.02,
        cancelled=dice.random() < (0.1 if seconds > 1 else 0.005),
    )


def faults(seed, count, *, postgres):
    """They are dealt from a deck, so that even a short run meets every kind. One more is the deploy."""
    dice, planned = random.Random(f"faults {seed}"), []
    deck = [(kind, group) for kind in ("kill", "freeze", "terminate") for group in (APIS, WORKERS)]
    deck.append(("pause", APIS + WORKERS))
    deck += [(kind, (DATABASE,)) for kind in ("crash", "failover", "clock")] if postgres else [("kill", WORKERS)]
    while len(planned) < count:
        for kind, group in dice.sample(deck, len(deck)):
            recent = [fault.target for fault in planned[-2:]]
            target = dice.choice([name for name in group if name not in recent] or group)
            outlasts_lease = kind == "freeze" or (kind == "crash" and dice.random() < 0.4)
            planned.append(Fault(kind, target, dice.uniform(0.1, 1.5) + (LEASE + 1.5 if outlasts_lease else 0)))
    planned.insert(count // 4, Fault("deploy", EVERYONE, 2.0))
    return planned[:count]


def spread(faults, bursts):
    """The fault that follows a burst, by the burst's number. So all of them meet traffic, on any machine."""
    *marks, total = itertools.accumulate((_TRAFFIC.get(fault.kind, 1) for fault in faults), initial=1)
    return {bursts * mark // total: fault for mark, fault in zip(marks, faults, strict=True)}
