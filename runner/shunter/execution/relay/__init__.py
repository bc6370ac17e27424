"""A run that happens in another process, whether one of the pool or a remote runner.

`WorkerEnd` stays with the job, and `RelayedRun` is what the train sees. Neither knows how their messages travel.
"""
