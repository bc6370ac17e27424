"""Shunter's logs under a host program's own logging setup."""

import io
import logging.config
import re

import pytest

from shunter.logs import LOGGERS
from tests.support.processes import ROOT
from tests.worker.support import ended


@pytest.fixture
def host_log():
    """What the host's own handler has written. It undoes what `dictConfig` does to other libraries' loggers."""
    loggers = [logger for logger in logging.root.manager.loggerDict.values() if isinstance(logger, logging.Logger)]
    enabled, handler = [logger for logger in loggers if not logger.disabled], logging.StreamHandler(io.StringIO())
    logging.root.addHandler(handler)
    yield handler.stream
    logging.root.removeHandler(handler)
    for logger in enabled:
        logger.disabled = False


async def test_a_failure_is_logged_after_dict_config_and_is_never_long(app, host_log):
    @app.train("fail")
    async def fails_at_length() -> None:
        logging.config.dictConfig({"version": 1})
        raise ValueError("begins " + "x" * 2_000_000 + " ends")

    async with app.running():
        await ended(app, await app.enqueue("fail"))
    logged = host_log.getvalue()
    assert len(logged) < 40_000
    assert re.search("ended as train_failed.*in fails_at_length.*ValueError: begins x.*x ends", logged, re.DOTALL)


def test_every_logger_in_the_source_is_protected():
    source = "".join(path.read_text() for folder in ("runner", "api") for path in (ROOT / folder).rglob("*.py"))
    assert set(re.findall(r'getLogger\("(shunter[^"]*)"\)', source)) <= set(LOGGERS)
    assert "getLogger(__name__)" not in source
