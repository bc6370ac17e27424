import pytest

from shunter import App, Principal, RunContext, Settings
from shunter.errors import Unauthenticated, Unavailable
from shunter_api import create_api
from tests.api.issuer import AUDIENCE, ISSUER, token
from tests.support.processes import API_KEYS, ROOT


class Answering:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    async def authenticate(self, token):
        self.asked.append(token)
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@pytest.fixture
def app(sqlite_url):
    jwt = {"jwt_issuer": ISSUER, "jwt_audience": AUDIENCE, "jwt_jwks_url": "https://issuer.invalid/never-fetched"}
    app = App(Settings(database_url=sqlite_url, api_keys=API_KEYS, **jwt))

    @app.train("whoami", roles={"crm"})
    async def whoami(ctx: RunContext) -> str:
        return ctx.principal.id

    return app


async def test_an_authenticator_is_asked_about_what_the_settings_do_not_recognize(app, served):
    custom, foreign = Answering(Principal("sso:alice", {"crm"})), token(iss="https://other.example/")
    async with served(app, create_api(app, authenticator=custom)) as client:

        async def whoami(authorization):
            answer = await client(None).post("/v1/trains/whoami/run", headers={"Authorization": authorization})
            return answer.json().get("output", answer.status_code)

        given = ["Bearer ticket", f"Bearer {foreign}", "Bearer crm-key", "Bearer", "Basic ticket"]
        assert [await whoami(one) for one in given] == ["sso:alice", "sso:alice", "api_key:crm", 401, 401]
    assert custom.asked == ["ticket", foreign]


async def test_only_a_principal_in_a_scheme_of_its_own_is_let_in(app, served):
    app.authenticator = custom = Answering(None)
    async with served(app) as client:
        for custom.answer, status, detail in [
            (None, 401, "not valid"),
            (Principal("sso:"), 401, "not valid"),
            (Unauthenticated("The ticket was used."), 401, "The ticket was used."),
            (Unavailable(), 503, "unavailable"),
            (Principal("sso:alice", {"*"}), 403, "roles"),
            *((wrong, 500, "Its log") for wrong in (KeyError("secret"), True, Principal("alice", {"crm"}))),
            *((Principal(f"{scheme}:crm", {"crm"}), 500, "Its log") for scheme in ("api_key", "jwt", "schedule")),
        ]:
            answer = await client("stranger").post("/v1/trains/whoami/run")
            assert answer.status_code == status
            assert detail in answer.json()["detail"]


def test_serve_takes_the_apps_authenticator_and_makes_no_key_of_its_own(start, sqlite_url, tmp_path):
    target, env = "tests.apps.own_authenticator:app", {"PYTHONPATH": str(ROOT)}
    server = start("serve", target, database_url=sqlite_url, api_keys=None, cwd=tmp_path, env=env).ready()
    assert server.client(None).get("/v1/trains", headers={"Authorization": "Bearer alice-ticket"}).status_code == 200
    assert server.client("alice").get("/v1/trains").status_code == 401
    assert not (tmp_path / ".shunter" / "key").exists()
