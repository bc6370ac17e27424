"""The other job queues, each driven as its documentation advises. Their settings are in `settings.toml`."""
