"""Schedules: what an app declares, when each ticks, and how a tick becomes a job."""
