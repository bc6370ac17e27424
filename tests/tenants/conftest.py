import pytest

from tests.support.hooks import equipped


@pytest.fixture
def make_app(make_app):
    return equipped(make_app)
