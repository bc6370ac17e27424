import asyncio
import base64
import json
import time

import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter import App, Principal, Settings
from shunter.errors import ConfigurationError, Unauthenticated, Unavailable
from shunter_api.auth import jwks
from shunter_api.auth import jwt as tokens
from shunter_api.auth.jwt import JwtAuthenticator
from tests.api.issuer import AUDIENCE, ISSUER, Issuer, claims, jwk, loopback_server, private_ca, token
from tests.support.processes import API_KEYS
from tests.support.waiting import eventually

MINUTE, HOUR = 60, 3600


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def issuer():
    issuer = Issuer()
    with loopback_server(issuer.answer) as issuer.url:
        yield issuer
        issuer.may_answer.set()


@pytest.fixture
def authenticate(issuer, clock):
    return JwtAuthenticator(Settings(**issuer.settings, jwt_roles_claim="roles"), clock).authenticate


async def refusal(asking):
    with pytest.raises(Unauthenticated) as refused:
        await asking
    return refused.value.detail


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


async def test_a_token_works_over_http_and_shares_nothing_with_a_key_of_the_same_name(issuer, sqlite_url, served):
    app = App(Settings(database_url=sqlite_url, api_keys=API_KEYS, jwt_roles_claim="roles", **issuer.settings))
    app.train("guarded", roles={"crm"})(lambda: None)

    def bearer(**changes):
        return {"Authorization": f"Bearer {token(**changes)}"}

    async with served(app) as client:
        enqueue = "/v1/trains/guarded/enqueue"
        job = (await client(None).post(enqueue, headers=bearer(roles=["crm"]))).headers["Location"]
        assert (await client(None).get(job, headers=bearer())).json()["principal"] == "jwt:alice"
        assert (await client("alice").get(job)).status_code == 404
        assert (await client(None).get(job, headers=bearer(sub="Alice"))).status_code == 404
        for roles in ([], ["*"]):
            assert (await client(None).post(enqueue, headers=bearer(roles=roles))).status_code == 403
        expired = await client(None).post(enqueue, headers=bearer(exp=1))
        assert (expired.status_code, expired.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert expired.json()["detail"] == "The token has expired."


async def test_an_issuer_that_is_down_is_a_503_and_leaves_api_keys_working(issuer, sqlite_url, served):
    issuer.broken_answer = 500, b""
    async with served(App(Settings(database_url=sqlite_url, api_keys=API_KEYS, **issuer.settings))) as client:
        answer = await client(None).get("/v1/trains", headers={"Authorization": f"Bearer {token()}"})
        assert (answer.status_code, answer.json()["code"], answer.headers["Retry-After"]) == (503, "unavailable", "1")
        assert (await client("alice").get("/v1/trains")).status_code == 200
        assert (await client("nobody").get("/v1/trains")).status_code == 401


async def test_every_asymmetric_algorithm_is_accepted(issuer, authenticate):
    issuer.keys = [jwk("first", algorithm) for algorithm in ("RS256", "ES256", "ES384", "ES512", "EdDSA")]
    assert len(jwks.ALGORITHMS) == 10
    for algorithm in jwks.ALGORITHMS:
        assert await authenticate(token(algorithm=algorithm)) == Principal("jwt:alice")


async def test_a_refusal_names_the_claim_that_is_wrong(authenticate):
    now = int(time.time())
    for changes, reason in [
        ({"iss": ISSUER.rstrip("/")}, "jwt_issuer"),
        ({"iss": None}, "jwt_issuer"),
        ({"aud": "another"}, "jwt_audience"),
        ({"aud": None}, "no aud"),
        ({"exp": now - 1}, "expired"),
        ({"exp": None}, "no exp"),
        ({"exp": "soon"}, "malformed"),
        ({"nbf": now + HOUR}, "not valid yet"),
        ({"sub": None}, "no sub"),
        ({"sub": 7}, "malformed"),
        *(({"sub": nobody}, "names nobody") for nobody in ("", "  ", "a\nb", "\ud800", "a" * 600)),
        ({"padding": "x" * 20_000}, "over 16384"),
    ]:
        assert reason in await refusal(authenticate(token(**changes))), changes


async def test_several_audiences_and_an_issuer_whose_clock_is_ahead_are_accepted(authenticate):
    soon = int(time.time()) + 10
    assert await authenticate(token(aud=["another", AUDIENCE], iat=soon, nbf=soon, exp=10**400))


async def test_only_the_issuers_signing_keys_count(issuer, authenticate):
    secret = b"s" * 32
    issuer.keys += [
        {"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(secret).decode()},
        jwk("encrypting", use="enc"),
        jwk("bound", "RS256", alg="RS256"),
        jwk("short", "RS256"),
    ]
    header, _, signature = token().split(".")
    with pytest.warns(jwt.InsecureKeyLengthWarning):
        weak = token("short", "RS256")
    for given_token, reason in [
        (jwt.encode(claims(), None, "none"), "algorithm"),
        (jwt.encode(claims(), secret, "HS256", {"kid": "shared"}), "algorithm"),
        (token("stranger", headers={"kid": "first"}), "signed"),
        (token("stranger", headers={"jwk": jwk("stranger")}), "signed"),
        (f"{header}.{encoded(claims(sub='bob'))}.{signature}", "signed"),
        (token("encrypting"), "signed"),
        (token("bound", "PS256"), "signed"),
        (weak, "too short"),
    ]:
        assert reason in await refusal(authenticate(given_token))


async def test_a_token_with_no_key_id_is_tried_against_each_key_and_bad_entries_are_skipped(issuer, authenticate):
    issuer.keys = [7, {}, {"kty": []}, {"kty": "RSA"}, jwk("broken", x="AA"), jwk("first"), jwk("second")]
    assert await authenticate(token("second", headers={}))


async def test_what_cannot_be_this_issuers_causes_no_fetch(issuer, authenticate):
    assert await authenticate("shk_not-a-token") is None
    for foreign in ("a.b.c", "é.é.é", token(iss="https://other.example/"), jwt.encode(claims(), None, "none")):
        await refusal(authenticate(foreign))
    assert issuer.fetches == 0


def test_a_malformed_header_is_a_refusal_and_never_a_crash(authenticate):
    values = st.sampled_from([None, True, 7, "", "ES256", "first", [], ["b64"], [[]], {}, "\ud800"])
    headers = st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ"]), values)

    @settings(derandomize=True, deadline=None, max_examples=200)
    @given(
        headers | headers.map(lambda header: {**header, "alg": "ES256"}) | values, st.sampled_from(["", "AAAA", "!"])
    )
    def check(header, signature):
        assert runner.run(refusal(authenticate(f"{encoded(header)}.{encoded(claims())}.{signature}")))

    with asyncio.Runner() as runner:
        check()


@pytest.mark.parametrize(
    ("claim", "content", "roles"),
    [
        ("roles", {"roles": ["crm", "two words", 7]}, {"crm", "two words"}),
        ("roles", {"roles": "backup operator"}, {"backup operator"}),
        ("team.scope", {"team": {"scope": "backup operator"}}, {"backup operator"}),
        ("scp", {"scp": "crm operator"}, {"crm", "operator"}),
        ("scope", {"scope": " crm  operator "}, {"crm", "operator"}),
        ("realm_access.roles", {"realm_access": {"roles": ["crm"]}}, {"crm"}),
        ("https://app.example/roles", {"https://app.example/roles": ["crm"]}, {"crm"}),
        ("https://app.example/user.roles", {"https://app.example/user": {"roles": "crm"}}, {"crm"}),
        ("resource_access.my.app.roles", {"resource_access": {"my.app": {"roles": ["crm"]}}}, {"crm"}),
        ("realm_access.roles", {"realm_access": "roles", "roles": ["crm"]}, set()),
        ("roles", {"roles": {"operator": False}}, set()),
        (None, {"roles": ["operator"]}, set()),
    ],
)
async def test_roles_come_from_the_named_claim_alone(issuer, claim, content, roles):
    authenticator = JwtAuthenticator(Settings(**issuer.settings, jwt_roles_claim=claim))
    assert (await authenticator.authenticate(token(**content))).roles == roles


async def test_a_cognito_access_token_is_for_the_audience_in_its_client_id(authenticate):
    assert (await authenticate(token(aud=None, token_use="access", client_id=AUDIENCE))).id == "jwt:alice"
    assert "client_id" in await refusal(authenticate(token(aud=None, token_use="access", client_id="other")))
    assert "aud" in await refusal(authenticate(token(aud="other", token_use="access", client_id=AUDIENCE)))
    assert "aud" in await refusal(authenticate(token(aud=None, client_id=AUDIENCE)))


async def test_keys_are_fetched_with_a_private_ca_and_a_token_that_rotates(tmp_path, clock):
    issuer, authorizations, token_file = Issuer(), [], tmp_path / "token"
    ca_file, tls = private_ca(tmp_path)
    with loopback_server(issuer.answer, tls, authorizations) as issuer.url:
        token_file.write_text("first\n")
        with pytest.raises(Unavailable):
            await JwtAuthenticator(Settings(**issuer.settings, jwt_jwks_token_file=token_file)).authenticate(token())
        trusting = Settings(**issuer.settings, jwt_jwks_ca_file=ca_file, jwt_jwks_token_file=token_file)
        authenticate = JwtAuthenticator(trusting, clock).authenticate
        assert await authenticate(token())
        token_file.write_text("second\r\n", "utf-8-sig")
        clock.now += HOUR
        assert await authenticate(token())
    assert authorizations == ["Bearer first", "Bearer second"]


async def test_callers_share_one_fetch_which_goes_on_if_its_starter_leaves(issuer, authenticate):
    issuer.may_answer.clear()
    starter, *others = [asyncio.create_task(authenticate(token(sub=f"user-{n}"))) for n in range(30)]
    await eventually(lambda: issuer.fetches)  # which also shows that the loop is free
    starter.cancel()
    issuer.may_answer.set()
    assert len(set(await asyncio.gather(*others))) == 29
    assert issuer.fetches == 1


async def test_a_new_key_is_found_but_unknown_key_ids_cannot_flood_the_issuer(issuer, authenticate, clock):
    await authenticate(token())
    clock.now += 10
    issuer.keys.append(jwk("second"))
    assert await authenticate(token("second"))
    clock.now += 10
    for number in range(20):
        await refusal(authenticate(token(headers={"kid": f"unknown-{number}"})))
    assert issuer.fetches == 3


async def test_a_new_key_under_the_old_id_is_found_too(issuer, authenticate, clock):
    await authenticate(token())
    clock.now += 10
    issuer.keys = [jwk("second", kid="first")]
    assert await authenticate(token("second", headers={"kid": "first"}))


async def test_keys_in_use_are_renewed_without_a_wait_and_a_withdrawn_key_ends_its_tokens(issuer, authenticate, clock):
    await authenticate(old := token())
    issuer.keys = []
    issuer.may_answer.clear()
    clock.now += 6 * MINUTE
    assert await authenticate(old)
    await eventually(lambda: issuer.fetches == 2)
    issuer.may_answer.set()
    await refusal(authenticate(token("second")))  # waits for the fetch
    clock.now += MINUTE
    assert "signed" in await refusal(authenticate(old))


async def test_after_a_quiet_spell_the_keys_are_renewed_before_they_are_trusted(issuer, authenticate, clock):
    await authenticate(old := token())
    issuer.keys = [jwk("second")]
    clock.now += HOUR
    assert "signed" in await refusal(authenticate(old))


async def test_known_keys_outlast_an_outage_for_some_hours(issuer, authenticate, clock):
    await authenticate(token())
    issuer.broken_answer = 503, b""
    clock.now += HOUR
    assert await authenticate(token(sub="bob"))
    for _ in range(5):
        with pytest.raises(Unavailable):
            await authenticate(token("second"))
    assert issuer.fetches == 2
    clock.now += 6 * HOUR
    with pytest.raises(Unavailable):
        await authenticate(token())
    issuer.broken_answer = None
    clock.now += 10
    assert await authenticate(token())


@pytest.mark.parametrize(
    "answer",
    [(302, b""), (200, b"<html>"), (200, b'{"issuer": "x"}'), (200, b'{"keys": []}' + b" " * 2**20)],
    ids=range(4),
)
async def test_an_answer_that_is_no_key_set_is_an_outage(issuer, authenticate, answer, caplog):
    issuer.broken_answer = answer
    with pytest.raises(Unavailable):
        await authenticate(token())
    assert "jwt_jwks_url" in caplog.text


async def test_once_a_fetch_has_timed_out_only_one_request_waits_for_the_next(issuer, authenticate, clock, monkeypatch):
    issuer.may_answer.clear()
    with monkeypatch.context() as short_lock_wait, pytest.raises(Unavailable):
        short_lock_wait.setattr(jwks, "_FETCH_TIMEOUT", 0.05)
        await authenticate(token())
    clock.now += 10
    trying_again = asyncio.create_task(authenticate(token()))
    await asyncio.sleep(0)
    with pytest.raises(Unavailable):
        await authenticate(token())
    issuer.may_answer.set()
    assert await trying_again


async def test_a_verified_token_is_remembered_within_a_bound(authenticate, monkeypatch):
    monkeypatch.setattr(tokens, "_REMEMBERED_TOKENS", 2)
    principal = await authenticate(first := token())
    assert await authenticate(first) is principal
    await authenticate(token(sub="bob"))
    await authenticate(token(sub="carol"))
    assert await authenticate(first) is not principal


async def test_a_remembered_token_still_expires(authenticate, clock, monkeypatch):
    now = int(time.time())
    await authenticate(brief := token(exp=now + 20))
    clock.now += 21
    monkeypatch.setattr(time, "time", lambda: now + 21)
    assert "expired" in await refusal(authenticate(brief))


@pytest.mark.parametrize(
    "url", ["https://id.example/keys", "http://localhost:8080/k", "http://[::1]/k", "HTTP://127.0.0.2/k"]
)
def test_keys_come_over_https_or_from_loopback(url):
    assert Settings(jwt_issuer=ISSUER, jwt_audience=AUDIENCE, jwt_jwks_url=f" {url}\n").jwt_jwks_url == url


@pytest.mark.parametrize(
    "url",
    ["http://id.example/k", "http://localhost.example/k", "http://127.0.0.1@id.example/", "id.example/k", "file:///k"],
)
def test_any_other_jwks_url_stops_start_up(url):
    with pytest.raises(ConfigurationError, match=r"SHUNTER_JWT_JWKS_URL.*https://"):
        Settings(jwt_issuer=ISSUER, jwt_audience=AUDIENCE, jwt_jwks_url=url)
