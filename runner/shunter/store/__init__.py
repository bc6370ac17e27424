"""Everything that Shunter keeps. Start at `store`. Only `postgres/` and `sqlite/` are per database."""
