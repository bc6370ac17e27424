"""The number by which a worker tells that another version of the model accepted a job."""

import os
import subprocess
import sys
import types

import pytest

from shunter.codec import InputCodec

SOURCE = '''
import dataclasses, enum, re, threading
from datetime import date
from typing import *
from uuid import UUID, uuid4
from pydantic import *

LOCALES = {"en", "fr", "it", "nl"}

def tidy(text):
    return text.strip()

def at_most(limit):
    return AfterValidator(lambda value: min(value, limit))

class Colour(enum.Enum):
    RED = "red"

@dataclasses.dataclass
class Size:
    width: int = 1

    def __post_init__(self):
        self.width += 2

class Point(NamedTuple):
    x: float

class Part(BaseModel):
    """A part."""
    id: UUID = Field(default_factory=uuid4)
    parts: list["Part"] = []
    code: str = Field("a", pattern=re.compile("a+"), description="Its code")

class Order(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    title: str = Field(alias="Title", max_length=10)
    tags: frozenset[str] = frozenset({"a", "b", "c", "d"})
    first: Part = Part()
    other: Part | Size | Point | None = None
    count: Annotated[int, at_most(7)] = 0
    day: date = date(2020, 1, 1)
    colour: Colour = Colour.RED
    site: HttpUrl | None = None
    token: SecretStr = SecretStr("t")
    blob: Base64Str = ""
    lock: Any = Field(default_factory=threading.Lock)
    marker: Any = object()

    @field_validator("title")
    @classmethod
    def check(cls, value):
        """Checks."""
        assert value in LOCALES or value in {"w", "x", "y", "z"}
        return tidy(value)
'''


def fingerprint_of(source):
    module = sys.modules["versioned"] = types.ModuleType("versioned")
    try:
        exec(source, vars(module))
        return InputCodec(module.Order).fingerprint
    finally:
        del sys.modules["versioned"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    day:", "    locale: str = 'en'\n    day:"),
        ("x: float", "x: int"),
        ('"Title"', '"Name"'),
        ("max_length=10", "max_length=11"),
        ("2020, 1, 1", "2020, 1, 2"),
        ('"c", "d"', '"c"'),
        ('"a+"', '"a*"'),
        ('RED = "red"', 'RED = "red"\n    BLUE = "blue"'),
        ("width: int = 1", "width: int = 2"),
        ("+= 2", "+= 3"),
        ("return tidy(value)", "return tidy(value).lower()"),
        ("text.strip()", "text.lstrip()"),
        ('"nl"', '"nl", "de"'),
        ("at_most(7)", "at_most(8)"),
        ("HttpUrl", "FtpUrl"),
        ("arbitrary_types_allowed=True", "arbitrary_types_allowed=True, extra='allow'"),
    ],
)
def test_it_changes_with_what_the_model_accepts(old, new):
    assert fingerprint_of(SOURCE.replace(old, new)) != fingerprint_of(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"""A part."""', ""), ('"""Checks."""', ""), ("Its code", "The code"), ("\nclass", "\n\n# A note.\nclass")],
)
def test_it_ignores_words_for_readers(old, new):
    assert fingerprint_of(SOURCE.replace(old, new)) == fingerprint_of(SOURCE)


@pytest.mark.slow
def test_it_is_the_same_in_a_process_with_another_hash_seed():
    script = SOURCE + "from shunter.codec import InputCodec\nprint(InputCodec(Order).fingerprint)"
    for seed in "12":
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        assert int(printed) == fingerprint_of(SOURCE)
        assert -(2**63) <= int(printed) < 2**63
