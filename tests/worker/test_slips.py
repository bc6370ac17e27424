"""Slips in a train's code that must not pass for success."""

import asyncio
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, Base64Bytes, BaseModel

from shunter import App, NoInput, RunContext, Train
from shunter.errors import TrainNotFound
from shunter.execution.failure import Failed
from shunter.testing import sandbox


class Total(BaseModel):
    cents: Annotated[int, AfterValidator(lambda cents: cents * 2)]


async def output_of(declared, returned):
    async def run():
        return returned

    run.__annotations__["return"] = declared
    app = App()
    app.train("example")(run)
    return await app.bus.run("example")


@pytest.mark.parametrize(
    ("declared", "returned", "expected"),
    [
        (Total, {"cents": 1}, Total(cents=1)),
        (list[Total] | None, [Total(cents=1), {"cents": 2}], [Total(cents=1), Total(cents=2)]),
        (dict[str, Total], {"a": {"cents": 1}}, {"a": Total(cents=1)}),
    ],
)
async def test_a_dict_becomes_the_model_that_was_declared(declared, returned, expected):
    assert await output_of(declared, returned) == expected


@pytest.mark.parametrize(
    ("declared", "returned"),
    [(Total, Total(cents=1)), (Total | None, None), (float, 1), (Base64Bytes, b"text"), (Literal["a"], "a"), (Any, 3)],
)
async def test_an_output_of_the_declared_type_is_kept_as_it_is(declared, returned):
    assert repr(await output_of(declared, returned)) == repr(returned)


@pytest.mark.parametrize(
    ("declared", "returned"),
    [(Total, {"euros": "secret"}), (Total, None), (Total, NoInput()), (int, "secret"), (list[Total], ["secret"])],
)
async def test_an_output_that_does_not_fit_fails_for_good_and_is_not_quoted(declared, returned):
    with pytest.raises(Failed, match="does not fit the declared type") as raised:
        await output_of(declared, returned)
    assert raised.value.failure.final
    assert "secret" not in raised.value.failure.text


@pytest.mark.parametrize(
    ("call", "arguments"), [("enqueue", ()), ("enqueue_many", ([{}],)), ("activate", ()), ("junction", (print,))]
)
async def test_a_forgotten_await_fails_the_attempt_and_names_the_call(call, arguments):
    app = App()

    @app.train("forgetful")
    async def forgetful(ctx: RunContext) -> None:
        getattr(ctx, call)("child", *arguments)

    with pytest.raises(RuntimeError, match=rf"without awaiting ctx\.{call}\("):
        await app.bus.run(forgetful)


async def test_a_call_that_was_cancelled_before_it_began_is_not_taken_for_a_forgotten_one():
    app = App()

    @app.train("hasty")
    async def hasty(ctx: RunContext) -> str:
        step = asyncio.create_task(ctx.junction("step", print))
        step.cancel()
        await asyncio.wait([step])
        return "done"

    assert await app.bus.run(hasty) == "done"


@pytest.mark.parametrize("nothing", [None, NoInput])
async def test_a_class_may_take_no_input(nothing):
    app = App()

    @app.train("tidy")
    class Tidy(Train[nothing, str]):
        async def run(self) -> str:
            return "tidied"

    async with sandbox(app):
        assert await app.run(Tidy) == "tidied"
        with pytest.raises(TrainNotFound, match="tydy"):
            await app.enqueue("tydy")
