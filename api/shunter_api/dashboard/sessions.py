"""A sign-in is a random cookie, and a row that holds the operator's key or token encrypted under it.

The cookie alone says nothing about the key, and neither does the row. Together they let any replica authenticate
the key afresh for each request, so a session ends when its key is withdrawn or its token expires.
"""

import hmac
import secrets
from typing import NamedTuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import delete, insert, select

from shunter.store.database import Database
from shunter.store.fragments import NOW
from shunter.store.tables import sessions

COOKIE = "shunter_session"
LIFETIME = 12 * 3600
_NONCE = bytes(12)  # each key encrypts one message


class Session(NamedTuple):
    token: bytes
    now: float  # by the database's clock, like every time that a page shows


def new_cookie() -> str:
    return secrets.token_urlsafe(32)


def csrf_token(cookie: str) -> str:
    return _derived(cookie, "csrf").hex()


async def begin(database: Database, token: bytes) -> str:
    """Gives the cookie."""
    cookie = new_cookie()
    sealed = AESGCM(_derived(cookie, "seal")).encrypt(_NONCE, token, None)
    await database.write(delete(sessions).where(sessions.c.expires_at < NOW))
    await database.write(
        insert(sessions).values(id=_derived(cookie, "id"), sealed_token=sealed, expires_at=NOW + LIFETIME)
    )
    return cookie


async def find(database: Database, cookie: str) -> Session | None:
    current = (sessions.c.id == _derived(cookie, "id")) & (sessions.c.expires_at > NOW)
    for sealed, now in await database.read(select(sessions.c.sealed_token, NOW).where(current)):
        return Session(AESGCM(_derived(cookie, "seal")).decrypt(_NONCE, sealed, None), now)
    return None


async def end(database: Database, cookie: str) -> None:
    await database.write(delete(sessions).where(sessions.c.id == _derived(cookie, "id")))


def _derived(cookie: str, purpose: str) -> bytes:
    return hmac.digest(cookie.encode(), purpose.encode(), "sha256")
