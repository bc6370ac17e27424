"""Environment variables as they arrive from env files, which each tool reads in its own way."""

import re
from collections.abc import Mapping

_BYTE_ORDER_MARK = re.compile("^(\ufeff|\xef\xbb\xbf)")  # the second is its UTF-8 read as Latin-1
_QUOTED = re.compile(r"""(["'])((?:(?!\1).)*)\1""", re.DOTALL)


def cleaned(variables: Mapping[str, str | None]) -> dict[str, str]:
    """Lower-case names and their values, less byte-order marks, outer whitespace and quotes, and empty variables.

    If a name is there both with and without a mark, the one without wins: the other came from a file.
    """
    marked_first = sorted(variables.items(), key=lambda item: not _BYTE_ORDER_MARK.match(item[0]))
    pairs = ((_trimmed(name).lower(), _unquoted(_trimmed(value or ""))) for name, value in marked_first)
    return {name: value for name, value in pairs if value}


def _trimmed(text: str) -> str:
    return _BYTE_ORDER_MARK.sub("", text).strip()


def _unquoted(value: str) -> str:
    """`docker run --env-file` and `kubectl --from-env-file` keep the quotes that a shell would remove."""
    return quoted[2] if (quoted := _QUOTED.fullmatch(value)) else value
