"""Inputs of any size: one long text, or many small models that nest."""

import json
import random
import string
import time
from typing import Any

from pydantic import BaseModel

from benchmarks.apps.memory import settle_memory

DEPTH = 20


class Section(BaseModel):
    title: str
    sections: list["Section"]


class Document(BaseModel):
    number: int
    text: str = ""
    sections: list[Section] = []


def flat(size: int) -> tuple[str, str]:
    """A document's JSON before and after its number. The text compresses about as well as prose does."""
    draw = random.Random(size)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 9))) for _ in range(2000)]
    return _around_number(text=" ".join(draw.choices(words, k=size // 3))[: size - 25])


def nested(size: int) -> tuple[str, str]:
    """The same for chains of sections, each up to `DEPTH` models and so twice as many brackets deep."""
    sections: list[Any] = []
    for number in range((size - 25) // len('{"title":"0000","sections":[]}')):
        inner = [sections.pop()] if number % DEPTH else []
        sections.append({"title": f"{number:04}", "sections": inner})
    return _around_number(sections=sections)


async def validation_times(size: int, count: int) -> list[float]:
    """Seconds that pydantic alone takes over a nested document."""
    body, times = "0".join(nested(size)).encode(), []
    settle_memory()
    for _ in range(count):
        began = time.monotonic()
        Document.model_validate_json(body)
        times.append(time.monotonic() - began)
    return times


def _around_number(**members: object) -> tuple[str, str]:
    return '{"number":', "," + json.dumps(members, separators=(",", ":"))[1:]
