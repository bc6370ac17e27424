"""How a request becomes a job. Start at `enqueue`."""
