"""Input from the request to the run. tests/codec has the details."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, SecretStr, field_validator

from shunter import Train
from tests.support.hooks import drain, jobs
from tests.support.wire import problem
from tests.upgrades.test_model_versions import let_two_hours_pass


class Address(BaseModel):
    city: str


class Customer(BaseModel):
    name: str = "nobody"
    score: float = 0
    count: int = 0
    born: date | None = None
    seen_at: datetime | None = None
    address: Address | None = None
    tags: dict[str, object] = {}


def echo(app):
    @app.train("echo")
    async def _(input: Customer) -> dict:
        return input.model_dump(exclude_unset=True)


async def test_input_is_read_as_people_send_it(app, served):
    echo(app)
    async with served(app) as client:
        for body, headers, expected in [
            (b"", {}, {}),
            (b" \r\n", {"Content-Type": "application/json"}, {}),
            (b'\xef\xbb\xbf{\r\n"name": "\xc3\xa9"\r\n}\r\n', {"Content-Type": "text/plain"}, {"name": "é"}),
            (b'{"NAME": "a", "Address": {"CITY": "b"}}', {}, {"name": "a", "address": {"city": "b"}}),
            (b'{"tags": {"a": 1, "A": 2, "$ref": "1"}}', {}, {"tags": {"a": 1, "A": 2, "$ref": "1"}}),
        ]:  # fmt: skip
            answer = await client().post("/v1/trains/echo/run", content=body, headers=headers)
            assert answer.json()["output"] == expected


async def test_hostile_input_is_a_422_that_names_the_field_and_does_not_echo_the_value(app, served):
    echo(app)
    bodies = {
        b"null": "",
        b'{"name": "a", "Name": "hush"}': "name",
        b'{"tags": {"a": 1, "a": "hush"}}': "tags",
        b'{"nmae": "hush"}': "nmae",
        b'{"born": "31.01.2030"}': "born: input should be a valid date, written as yyyy-mm-dd",
        b'{"seen_at": "01/02/2030 8:00"}': "seen_at: input should be a valid time, written as yyyy-mm-ddt",
        b'{"$id": "hush"}': "$id",
        b'{"address": {"city": ["hush"]}}': "address.city",
        b'{"name": "hush\xff"}': "",
        b'{"name": "hush\\ud800"}': "",
        b'{"score": NaN}': "",
        b'{"score": 1e999}': "",
        b'{"count": %b}' % (b"9" * 5000): "",
        b'{"tags": {"a": %b}}' % (b"[" * 70 + b"]" * 70): "",
        b"[" * 20_000 + b"]" * 20_000: "",
    }
    async with served(app) as client:
        for body, field in bodies.items():
            answer = await client().post("/v1/trains/echo/enqueue", content=body)
            assert problem(answer) == (422, "invalid_input"), body[:40]
            assert field in answer.json()["detail"].lower() and "hush" not in answer.text
        batch = b"[%b]" % b",".join(b'{"input": %b}' % body for body in (*bodies, b"{}"))
        *refused, accepted = (await client().post("/v1/trains/echo/enqueue-batch", content=batch)).json()["results"]
        assert [item["error"]["code"] for item in refused] == ["invalid_input"] * len(bodies)
        assert [str(job.id) for job in await jobs(app)] == [accepted["id"]]


class Payment(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    card: SecretStr = Field(alias="cardNumber")
    amount: Decimal
    serial: int
    at: datetime
    memo: str
    note: str | None = "unset"

    @field_validator("memo")
    @classmethod
    def _sign(cls, memo):
        return memo + "!"


class Receipt(BaseModel):
    amount: Decimal
    token: SecretStr


async def test_the_run_gets_what_the_hook_saw_and_secrets_are_shown_only_in_the_owners_output(app, served):
    seen = []

    @app.train("pay")
    class _(Train[Payment, Receipt]):
        async def on_queue(self, input, ctx):
            seen.append(input)

        async def run(self, input):
            seen.append(input)
            return Receipt(amount=input.amount, token="t0ken")

    body = b"""{"cardNumber": "4242", "amount": 0.10000000000000000001, "serial": 123456789012345678901234567890,
        "at": "2030-01-31T08:00:00+05:30", "memo": "a\\u0000b"}"""
    async with served(app) as client:
        path = (await client().post("/v1/trains/pay/enqueue", content=body)).headers["location"]
        own, operators = [(await client(key).get(f"{path}?wait=30")).json() for key in ("alice", "operator")]

    in_hook, in_run = seen
    assert in_run == in_hook and in_run.model_fields_set == {"card", "amount", "serial", "at", "memo"}
    assert (in_run.card.get_secret_value(), in_run.memo, in_run.serial % 10**10) == ("4242", "a\0b!", 1234567890)
    assert in_run.at.isoformat() == "2030-01-31T08:00:00+05:30"
    assert own["output"] == {"amount": "0.10000000000000000001", "token": "t0ken"}
    assert {own["input"]["cardNumber"], operators["input"]["cardNumber"], operators["output"]["token"]} == {"*" * 10}


async def test_input_that_no_longer_fits_fails_without_a_retry_and_can_be_requeued_after_a_fix(make_app):
    class Old(BaseModel):
        name: str
        pin: SecretStr

    class Broken(BaseModel):
        full_name: str
        pin: str

    class Fixed(Broken):
        full_name: str = Field(validation_alias="name")

    def release(model):
        @(app := make_app()).train("greet", retries=3)
        async def _(input: model) -> str:
            return input.full_name + input.pin

        return app.running(worker=False)

    async with release(Old) as app:
        accepted = await app.enqueue("greet", {"name": "Ada", "pin": "1815"})
    async with release(Broken) as app:
        await let_two_hours_pass(app)
        await drain(app)
        job = await app.job(accepted.id)
        assert (job.error.code, job.attempt, job.input["pin"]) == ("input_incompatible", 1, "*" * 10)
    async with release(Fixed) as app:
        successor = await app.requeue(accepted.id)
        await drain(app)
        assert (await app.job(successor.id)).output == "Ada1815"
