"""The server-side routines in `sql/`, with the shared fragments filled in."""

import hashlib
import re
from collections.abc import Callable, Iterable
from functools import cache
from importlib.resources import files

from shunter.store import fragments
from shunter.store.records import ENDS, RETURNS, Stage

QUEUE_LOCK = 0x5348554E_54455201  # "SHUNTER", then a number
SCHEMA_LOCK = QUEUE_LOCK + 1

_FILES = ("types", "insert_jobs", "settle", "unpark", "claim", "exchange")

# Each routine allows only the kind of plan that is linear in its work, whatever the statistics say.
_PINNED = (
    "SET search_path FROM CURRENT SET jit = off SET plan_cache_mode = force_generic_plan"
    " SET enable_seqscan = off SET enable_bitmapscan = off SET enable_mergejoin = off"
)


class _Call:
    """Makes `{name[a,b]}` in a template call a fragment."""

    def __init__(self, fragment: Callable[..., str]) -> None:
        self._fragment = fragment

    def __getitem__(self, arguments: str) -> str:
        return self._fragment(*arguments.split(","))


def _listed(actions: Iterable[str]) -> str:
    return "(" + ", ".join(f"'{action}'" for action in sorted(actions)) + ")"


def versioned(name: str) -> str:
    """A routine's name ends in a digest of the source, so builds that share a database each keep their own."""
    return f"shunter_{name}_{_digest()}"


def source(quoted_schema: str) -> str:
    text = _unversioned_source()
    names = "|".join(re.findall(r"CREATE (?:TYPE|FUNCTION|PROCEDURE) shunter_(\w+)", text))
    return re.sub(rf"\bshunter_({names})\b", lambda found: f"{quoted_schema}.{versioned(found[1])}", text)


@cache
def _digest() -> str:
    return hashlib.sha256(_unversioned_source().encode()).hexdigest()[:8]


def _unversioned_source() -> str:
    template = "\n".join((files(__package__) / "sql" / f"{name}.sql").read_text("utf-8") for name in _FILES)
    calls = (fragments.rank, fragments.due_stage, fragments.head_of, fragments.lanes)
    return template.format(
        **{stage.name: stage.value for stage in Stage},
        **{fragment.__name__: _Call(fragment) for fragment in calls},
        IS_FUTURE=fragments.IS_FUTURE,
        CLAIM_EFFORT=fragments.CLAIM_EFFORT,
        CLAIM_BYTES=fragments.CLAIM_BYTES,
        SMALL_INPUT_BYTES=fragments.SMALL_INPUT_BYTES,
        QUEUE_LOCK=QUEUE_LOCK,
        ENDS=_listed(ENDS),
        RETURNS=_listed(RETURNS),
        ERROR="error_code, error_message, error_type, error_text, error_traceback",
        FENCE="q.seq = ANY(seqs) AND q.seq = v.seq AND q.attempt = v.attempt AND q.stage + 0 = v.stage",
        HASH_JOINS=f"{_PINNED} SET enable_nestloop = off",
        INDEX_LOOKUPS=f"{_PINNED} SET enable_hashjoin = off",
    )
