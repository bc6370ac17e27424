"""An input that is kept in order to make many jobs from it."""

from shunter.codec.envelope import seal, unseal


def without_generated_defaults(stored: bytes) -> bytes:
    """A stored input for which each `reaccept` generates the defaults anew. Its secrets stay marked."""
    header, text = unseal(stored)
    if header.defaults:
        header.defaults, header.model = [], 0  # with no model's checksum, it is validated again
    return seal(header, text)
