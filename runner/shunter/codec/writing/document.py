"""JSON documents as Python data: paths into them, and what they cannot hold."""

import json
from typing import Any

Path = tuple[str | int, ...]
MAX_DEPTH = 64
TOO_DEEP = f"Nesting is limited to {MAX_DEPTH} levels"
GIVEN_TWICE = "Given more than once"
NOT_FINITE = "Numbers must be finite"
LONE_SURROGATE = "Text must not hold a lone surrogate"
# An output shows bytes that are not UTF-8 as a data URL, so that a reader can tell them from text.
BINARY_PREFIX = "data:application/octet-stream;base64,"
dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Unwritable(ValueError):
    """JSON cannot carry what is at `path`."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(reason)
        self.path, self.reason = path, reason


def has_surrogate(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False


def place(node: Any, path: Path, value: Any) -> None:
    """Puts a value at a path, making the objects and lists on the way."""
    for index, step in enumerate(path):
        last = index == len(path) - 1
        filler = value if last else {} if isinstance(path[index + 1], str) else []
        if isinstance(node, dict) and isinstance(step, str):
            node = node.setdefault(step, filler)
        elif isinstance(node, list) and isinstance(step, int):
            node.extend([None] * (max(step + 1, -step) - len(node)))
            if node[step] is None:
                node[step] = filler
            node = node[step]
