"""Bearer tokens that the configured issuer has signed."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jwt

from shunter.core.principal import Principal
from shunter.core.settings import Settings
from shunter.errors import Unauthenticated
from shunter_api.auth.jwks import ALGORITHMS, SigningKeys

_LONGEST_TOKEN = 16_384
_REMEMBERED_TOKENS = 10_000
_RECHECK_AFTER = 60.0  # so that a token does not outlive the withdrawal of its key
_ISSUER_MAY_BE_AHEAD_BY = 30
_SPACE_SEPARATED_CLAIMS = ("scope", "scp")


class JwtAuthenticator:
    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        assert settings.jwt_jwks_url
        self._settings = settings
        self._clock = clock
        self._keys = SigningKeys(settings.jwt_jwks_url, clock, settings.jwt_jwks_ca_file, settings.jwt_jwks_token_file)
        self._verified: OrderedDict[bytes, tuple[Principal, float]] = OrderedDict()

    def remembered(self, digest: bytes) -> Principal | None:
        known = self._verified.get(digest)
        return known[0] if known and self._clock() < known[1] else None

    async def authenticate(self, token: str) -> Principal | None:
        digest = hashlib.sha256(token.encode()).digest()
        if known := self.remembered(digest):
            return known
        if token.count(".") != 2:
            return None
        try:
            claims = await self._verify(token)
        except jwt.PyJWTError as error:
            raise Unauthenticated(_reason(error)) from None
        if (lifetime := min(int(claims["exp"]), 2**53) - time.time()) <= 0:
            raise Unauthenticated(_reason(jwt.ExpiredSignatureError()))
        principal = _principal(claims, self._settings.jwt_roles_claim)
        self._verified[digest] = principal, self._clock() + min(lifetime, _RECHECK_AFTER)
        self._verified.move_to_end(digest)
        if len(self._verified) > _REMEMBERED_TOKENS:
            self._verified.popitem(last=False)
        return principal

    async def _verify(self, token: str) -> dict[str, Any]:
        if len(token) > _LONGEST_TOKEN:
            raise Unauthenticated(f"The token is over {_LONGEST_TOKEN} characters.")
        # What cannot be ours is refused before it can cause a fetch.
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header = unverified["header"]
        if unverified["payload"].get("iss") != self._settings.jwt_issuer:
            raise jwt.InvalidIssuerError
        if header.get("alg") not in ALGORITHMS:
            raise jwt.InvalidAlgorithmError
        for renewed in (False, True):  # a new key may have an old key's id, or none
            for key in await self._keys.matching(header.get("kid"), header["alg"], renewed=renewed):
                with suppress(jwt.InvalidSignatureError):
                    return self._decode(token, key)
        raise jwt.InvalidSignatureError

    def _decode(self, token: str, key: jwt.PyJWK) -> dict[str, Any]:
        claims = jwt.decode(
            token,
            key,
            ALGORITHMS,
            {"require": ["exp", "sub"], "verify_aud": False, "enforce_minimum_key_length": True},
            issuer=self._settings.jwt_issuer,
            leeway=_ISSUER_MAY_BE_AHEAD_BY,
        )
        if self._settings.jwt_audience not in _audiences(claims):
            raise jwt.InvalidAudienceError
        return claims


def _audiences(claims: dict[str, Any]) -> list[object]:
    if "aud" in claims:
        return claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    if claims.get("token_use") != "access":
        raise jwt.MissingRequiredClaimError("aud")
    return [claims.get("client_id")]  # Amazon Cognito's access tokens name their app client here, and have no aud


def _principal(claims: dict[str, Any], roles_claim: str | None) -> Principal:
    match _claim_at(claims, roles_claim) if roles_claim else None:
        case str(text):
            roles = text.split() if roles_claim in _SPACE_SEPARATED_CLAIMS else [text]
        case list(members):
            roles = [member for member in members if isinstance(member, str)]
        case _:
            roles = []
    if claims["sub"].strip():
        with suppress(ValueError):
            return Principal(f"jwt:{claims['sub']}", roles)
    raise Unauthenticated("The token names nobody: its sub claim is blank, too long or not printable.")


def _claim_at(claims: object, path: str) -> object:
    """A dot leads into an object, unless it is part of a name, as in a URL. The longest name that exists wins."""
    if not isinstance(claims, dict):
        return None
    name = path
    while name and name not in claims:
        name = name.rpartition(".")[0]
    if not name:
        return None
    return claims[name] if name == path else _claim_at(claims[name], path[len(name) + 1 :])


def _reason(error: jwt.PyJWTError) -> str:
    """Never the library's own message, which may quote the token."""
    match error:
        case jwt.ExpiredSignatureError():
            return "The token has expired."
        case jwt.ImmatureSignatureError():
            return "The token is not valid yet."
        case jwt.InvalidIssuerError():
            return "The token's iss claim is not this server's jwt_issuer."
        case jwt.InvalidAudienceError():
            return "The token's aud claim (client_id, for Cognito) does not hold this server's jwt_audience."
        case jwt.MissingRequiredClaimError():
            return f"The token has no {error.claim} claim."
        case jwt.InvalidAlgorithmError():
            return f"The token's algorithm is none of {', '.join(ALGORITHMS)}."
        case jwt.InvalidSignatureError():
            return "None of the issuer's keys signed the token."
        case jwt.InvalidKeyError():
            return "The key that the token names is too short."
    return "The token is malformed."
