import json

import pytest

from shunter.codec import InputCodec, show_input
from shunter.errors import InvalidInput

LIMIT = 1 << 20
HIDDEN = "**********"


def body(document):
    return document if isinstance(document, bytes) else json.dumps(document).encode()


def store(model, document):
    return InputCodec(model).accept(body(document), LIMIT)[1]


def run(model, document):
    """What the train receives, in another process, checked against what the hook saw."""
    seen, stored = InputCodec(model).accept(body(document), LIMIT)
    received = InputCodec(model).load(stored)
    assert received == seen
    assert received.model_fields_set == seen.model_fields_set
    return received


def refused(model, document):
    with pytest.raises(InvalidInput) as caught:
        InputCodec(model).accept(body(document), LIMIT)
    caught.value.detail.encode()
    return dict(caught.value.errors)


def shown(stored, model=None):
    return json.loads(show_input(stored, model and InputCodec(model)))
