"""What is particular to Postgres. The hot statements are in `sql/`."""
