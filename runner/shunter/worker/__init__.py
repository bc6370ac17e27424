"""How a job is claimed, run and ended. Start at `loop`."""
