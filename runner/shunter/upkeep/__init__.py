"""Chores that every running process does. Any number may do the same one at once."""
