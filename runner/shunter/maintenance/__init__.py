"""Passes that every process runs on a timer. Any number of processes may run the same one at once."""
