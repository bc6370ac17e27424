"""What owners and operators ask about jobs: look up, list, wait, cancel, requeue and pause."""
