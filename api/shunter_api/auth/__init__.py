"""From a bearer token to a principal. There is no anonymous access."""

import hashlib
from typing import Protocol

from shunter.errors import Unauthenticated
from shunter.principal import Principal
from shunter.settings import Settings


class Authenticator(Protocol):
    async def authenticate(self, token: str) -> Principal | None:
        """Whom the token names, or None. Qualify the id with a scheme of your own, as in `sso:alice`."""


class Authentication:
    def __init__(self, settings: Settings, custom: Authenticator | None = None) -> None:
        # Looked up by digest, so the time that a lookup takes says nothing about a key.
        self._api_keys = {key.digest: Principal(f"api_key:{key.name}", key.roles) for key in settings.api_keys}
        self._authenticators = [custom] if custom else []

    async def of_header(self, authorization: bytes | None) -> Principal:
        scheme, _, token = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise Unauthenticated("Send the header `Authorization: Bearer <API key or token>`.")
        return await self.of_token(token.strip())

    async def of_token(self, token: bytes) -> Principal:
        if principal := self._api_keys.get(hashlib.sha256(token).digest()):
            return principal
        for authenticator in self._authenticators if token else ():
            if principal := await authenticator.authenticate(token.decode("latin-1")):
                return principal
        raise Unauthenticated("The API key or token is not valid.")
