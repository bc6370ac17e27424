"""Tells the queries that leave nothing behind in their transaction: no write, no lock and no setting."""

from sqlalchemy import ColumnClause, Select, TextClause, UpdateBase
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.sql.visitors import iterate

# Any other function may have an effect, as `pg_advisory_xact_lock` and `set_config` do.
_PURE_FUNCTIONS = frozenset({"avg", "coalesce", "count", "length", "lower", "max", "min", "sum", "upper"})


def is_plain_read(statement: object) -> bool:
    """False whenever it cannot be sure, as for SQL that is given as text."""
    return isinstance(statement, Select) and not any(map(_may_have_an_effect, iterate(statement)))


def _may_have_an_effect(part: object) -> bool:
    if isinstance(part, ColumnClause):
        return part.is_literal and part.name not in ("*", "1")
    if isinstance(part, FunctionElement):
        return getattr(part, "name", None) not in _PURE_FUNCTIONS
    return isinstance(part, TextClause | UpdateBase) or getattr(part, "_for_update_arg", None) is not None
