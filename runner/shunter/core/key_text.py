"""Which text can be a subject key, a tenant's name or a debounce key."""

import re

MAX_KEY_TEXT_LENGTH = 512
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def problem_with(key: object) -> str | None:
    """The end of a sentence about the key, or None if it is valid."""
    if not isinstance(key, str):
        return f"is {type(key).__name__}, not text"
    if not key.strip():
        return "is empty or all whitespace"
    if len(key) > MAX_KEY_TEXT_LENGTH:
        return f"is longer than {MAX_KEY_TEXT_LENGTH} characters"
    if UNSTORABLE.search(key):
        return "holds a NUL or a lone surrogate"
    return None
