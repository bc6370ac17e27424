"""Turns a Python value into the JSON document that gives a train the same value.

`model_dump` would not do: it masks secrets, drops excluded fields, adds computed ones, uses the names meant for
output and applies serializers meant for display.

The SDK carries this same folder, so it needs only pydantic, and its files import each other by relative names.
"""
