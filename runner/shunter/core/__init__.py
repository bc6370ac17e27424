"""Plain types and shared tools. Nothing here knows the database or a train."""
