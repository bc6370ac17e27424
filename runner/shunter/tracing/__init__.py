"""OpenTelemetry. With the setting `tracing`, subclasses from here stand in for the parts that a job passes through.

Otherwise this package is never imported.
"""
