from pathlib import Path

import pytest

from tests.sdk import checkers


@pytest.mark.slow
def test_a_type_checker_sees_what_waits_give():
    assert checkers.pyright(Path(__file__).with_name("typed_usage.py")) == set()
