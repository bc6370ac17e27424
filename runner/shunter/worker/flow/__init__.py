"""The job's side of waiting: what a train's waits are matched to, where they are kept and when they are over."""
