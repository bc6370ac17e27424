"""Subject keys: which are valid, and how the items of a batch keep their order within one."""

import asyncio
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


class Turn:
    """An item's place in a batch whose hooks run side by side.

    An item goes on only when the last one before it with the same subject is decided. Otherwise it could commit,
    and start, ahead of that one.
    """

    def __init__(self, before: "Turn | None") -> None:
        self._before = before
        self._last_of_subject: dict[str, Turn] = before._last_of_subject if before else {}
        self._placed = asyncio.Event()
        self._decided = asyncio.Event()

    async def wait(self, subject_key: str | None) -> None:
        if self._before:
            await self._before._placed.wait()
            self._before = None
        ahead = None
        if subject_key is not None:
            ahead, self._last_of_subject[subject_key] = self._last_of_subject.get(subject_key), self
        self._placed.set()
        if ahead:
            await ahead._decided.wait()

    async def end(self) -> None:
        if not self._placed.is_set():
            await self.wait(None)
        self._decided.set()
