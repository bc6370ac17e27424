"""The train's side of waiting: the order of results, when to suspend, and errors that are raised again on a replay."""
