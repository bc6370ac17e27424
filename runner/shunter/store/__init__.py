"""Everything that Shunter keeps. Ordinary queries are written once; `Database` holds what is per dialect."""

from shunter.store.dialects import database_for
from shunter.store.store import Store

__all__ = ["Store", "database_for"]
