"""Schedules: those that an app declares and those that callers put, when each ticks, and how a tick becomes a job."""
