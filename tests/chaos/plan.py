"""What a seed decides: the jobs, who sends them how, and the faults. Timing is left to the machine."""

import itertools
import random
from typing import NamedTuple

LEASE = 4.0
APIS = ("api-1", "api-2")
WORKERS = ("worker-1", "worker-2", "worker-3")
DATABASE, EVERYONE = "postgres", "everyone"
OLD_LIMIT, NEW_LIMIT = 2, 4  # the concurrency of the train `limited`, before and after the deploy
TENANT_CONCURRENCY, TENANT_RATE, TENANT_MAX_QUEUED = 2, (8, 0.4), 8
DEBOUNCE_WAIT = 1.0
SIGNAL_WAITS, SIGNAL_TIMEOUT = 3, 0.6
FOR_EVER = 86_400.0
CLOCK_ERROR = 0.01  # by which two clocks may differ about a short time
NEVER_END = ("abandoned", "capped")  # until their callers cancel them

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
    "shared": (5, 0.3),
    "paced": (3, 0),
    "capped": (3, 0),
    "debounced": (5, 0),
    "sleeping": (8, 0.3),
    "listening": (8, 0.2),
    "calling": (8, 0.3),
    "abandoned": (3, 0),
}
TRAINS = tuple(_MIX)
FLOWS = ("sleeping", "listening", "calling", "abandoned")
_TENANTS = 3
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
    tenant: str | None = None  # also its debounce key
    pause: float = 0.0  # how long a flow sleeps, or its caller waits before each signal or the cancel
    signals: int = 0


class Burst(NamedTuple):
    orders: list[Order]
    api: int
    folded: bool
    in_turn: bool  # each order waits for the answer to the one before


class Fault(NamedTuple):
    kind: str
    target: str
    seconds: float  # for how long the target stays down, frozen or changed


def parent_of(key):
    return key.rpartition("/")[0]


def bursts(seed, jobs, trains=TRAINS):
    """Enough for at least `jobs` accepted jobs. The first are one of each train, so that a short run has them all."""
    dice, numbers, planned = random.Random(f"jobs {seed}"), itertools.count(), []
    while jobs > 0:
        (train,) = trains[len(planned) : len(planned) + 1] or dice.choices(trains, [_MIX[name][0] for name in trains])
        subject = f"subject-{dice.randrange(_SUBJECTS)}" if dice.random() < _MIX[train][1] else None
        folded, in_turn = dice.random() < 0.85, bool(subject) and dice.random() < 0.3
        size = dice.randint(2, 40 if folded and not in_turn and train not in FLOWS else 6)
        orders = [_order(dice, f"key-{next(numbers)}", train, subject, len(planned)) for _ in range(size)]
        planned.append(Burst(orders, dice.randrange(2), folded, in_turn))
        jobs -= sum(not order.refused and train != "capped" for order in orders)
    return planned


def _order(dice, key, train, subject, burst):
    (seconds,) = dice.choices((0, 0.01, 0.1, 2), (50, 38, 10, 2))
    order = Order(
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
    match train:
        case "shared" | "paced" | "calling":
            return order._replace(tenant=f"tenant-{dice.randrange(_TENANTS)}")
        case "capped":
            return order._replace(
                tenant=f"tenant-of-{burst}", delay=FOR_EVER, cancelled=False, twice=dice.random() < 0.2
            )
        case "debounced":  # neighbouring bursts share their keys
            return order._replace(tenant=f"tenant-{dice.randrange(_TENANTS)}-near-{burst // 100}")
        case "sleeping":
            return order._replace(pause=dice.choice((0.02, 0.3, 1.2)))
        case "listening":  # around the timeout, so that signals and timeouts race
            return order._replace(pause=dice.choice((0, 0.1, SIGNAL_TIMEOUT)), signals=dice.randint(0, SIGNAL_WAITS))
        case "abandoned":
            return order._replace(pause=dice.uniform(0, 1), cancelled=True)
    return order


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
