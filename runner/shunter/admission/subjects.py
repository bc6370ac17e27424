"""Which subject keys are valid."""

import re

from shunter.errors import InvalidSubjectKey

MAX_SUBJECT_KEY_LENGTH = 512
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def checked_subject_key(train: str, key: object) -> str | None:
    if key is None:
        return None
    if not isinstance(key, str):
        problem = f"is {type(key).__name__}, not text"
    elif not key.strip():
        problem = "is empty or all whitespace"
    elif len(key) > MAX_SUBJECT_KEY_LENGTH:
        problem = f"is longer than {MAX_SUBJECT_KEY_LENGTH} characters"
    elif UNSTORABLE.search(key):
        problem = "holds a NUL or a lone surrogate"
    else:
        return str.__str__(key)
    raise InvalidSubjectKey(f"The subject key of {train} {problem}.")
