from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    Field,
    Json,
    PlainSerializer,
    PlainValidator,
    Secret,
    SecretBytes,
    SecretStr,
    create_model,
    model_validator,
)
from pydantic.experimental.pipeline import validate_as
from pydantic_core import core_schema

from shunter.codec import InputCodec, ValueCodec, same_input, show_input, show_output
from tests.codec.support import HIDDEN, LIMIT, run, shown, store


class Login(BaseModel):
    kind: Literal["login"] = "login"
    word: SecretStr


class Greeting(BaseModel):
    kind: Literal["greeting"]
    word: str


def test_secrets_reach_the_train():
    value = run(create_model("Keys", a=SecretStr, b=SecretBytes, c=Secret[int]), {"a": "x", "B": "y", "c": 7})
    assert [secret.get_secret_value() for _, secret in value] == ["x", b"y", 7]


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (SecretStr, "s", HIDDEN),
        (SecretBytes, "s", HIDDEN),
        (Secret[int], 7, HIDDEN),
        (Annotated[Secret[int], PlainSerializer(lambda secret: secret.get_secret_value())], 7, HIDDEN),
        (Annotated[SecretStr, PlainValidator(lambda text: SecretStr(text))], "s", HIDDEN),
        (Annotated[str, AfterValidator(SecretStr)], "s", HIDDEN),
        (Secret[Greeting], {"kind": "greeting", "word": "s"}, HIDDEN),
        (SecretStr | None, None, None),
        (list[SecretStr], ["s", "t"], [HIDDEN, HIDDEN]),
        (tuple[str, SecretStr], ["a", "s"], ["a", HIDDEN]),
        (dict[str, Login], {"a": {"WORD": "s"}}, {"a": {"WORD": HIDDEN}}),
        (dict[SecretStr, int], {"s": 1}, HIDDEN),
        (Json[Login], '{"word": "s"}', HIDDEN),
        (
            list[Login | Greeting],
            [{"kind": "login", "word": "s"}, {"kind": "greeting", "word": "hi"}],
            [{"kind": "login", "word": HIDDEN}, {"kind": "greeting", "word": "hi"}],
        ),
        (Annotated[SecretStr, Field(validation_alias=AliasPath("value", 1))], ["a", "s"], ["a", HIDDEN]),
    ],
)
def test_secrets_are_masked_whatever_becomes_of_the_model(annotation, sent, expected):
    model = create_model("Holder", value=annotation, name=str)
    relaxed = create_model("Relaxed", value=Any, name=str)
    stored = store(model, {"Value": sent, "name": "s"})
    requeued = InputCodec(relaxed).reaccept(stored, LIMIT)[1]
    for display in (shown(stored), shown(stored, model), shown(stored, relaxed), shown(requeued)):
        assert display == {"Value": expected, "name": "s"}


def test_a_field_that_has_become_a_secret_is_masked_even_if_the_input_no_longer_fits():
    stored = store(create_model("Earlier", word=str, size=int), {"WORD": "s", "size": 1})
    assert shown(stored, Login) == {"WORD": HIDDEN, "size": 1}


def test_a_generated_secret_is_masked():
    class Issued(BaseModel):
        token: SecretStr = Field(default_factory=lambda: SecretStr("s"))
        text: SecretStr = Field(default_factory=lambda: "t", validate_default=True)
        loose: Any = Field(default_factory=lambda: Login(word="u"))

    assert run(Issued, {}).token.get_secret_value() == "s"
    assert shown(store(Issued, {})) == {"token": HIDDEN, "text": HIDDEN, "loose": {"kind": "login", "word": HIDDEN}}


def test_a_secret_is_masked_where_a_validator_took_it_from():
    class Database(BaseModel):
        host: str
        password: SecretStr
        spare: SecretStr = SecretStr("b")

        @model_validator(mode="before")
        @classmethod
        def split(cls, data):
            return {"host": data["host"], "password": data["login"].partition(":")[2]}

    assert shown(store(Database, {"host": "db", "login": "me:hunter2"})) == {"host": "db", "login": HIDDEN}


def test_inputs_that_differ_only_in_a_secret_are_different():
    assert not same_input(store(Login, {"word": "a"}), store(Login, {"word": "b"}))


def test_display_keeps_numbers_exact():
    stored = store(create_model("Mixed", word=SecretStr, data=Any), b'{"word":"s","data":[1.10,1e2,%d]}' % 10**30)
    assert show_input(stored, None) == b'{"word":"**********","data":[1.10,1e2,%d]}' % 10**30


@pytest.mark.parametrize("damaged", [b"", b"#", b'#{"secrets":1}\n{"word":"s"}', b'{"word":"s"'])
def test_a_damaged_row_shows_nothing(damaged):
    assert shown(damaged, Login) == HIDDEN


class Pair(NamedTuple):
    name: str
    word: SecretStr


class Opaque:
    """Validated by a kind of schema node that the codec does not look into, as named tuples were in pydantic 2.13."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        word = core_schema.arguments_parameter("word", handler.generate_schema(SecretStr))
        return core_schema.call_schema(core_schema.arguments_schema([word]), lambda word: [word.get_secret_value()])


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Pair, ["a", "s"], ["a", HIDDEN]),
        (Pair, {"name": "a", "word": "s"}, {"name": "a", "word": HIDDEN}),
        (Opaque, ["s"], HIDDEN),
        (list[Opaque | int], [["s"]], [HIDDEN]),
        (Annotated[SecretStr, validate_as(str).str_strip().validate_as(SecretStr)], "s", HIDDEN),
    ],
)
def test_a_secret_is_masked_inside_any_kind_of_schema(annotation, sent, expected):
    assert shown(store(create_model("Holder", value=annotation), {"value": sent})) == {"value": expected}


def test_an_output_of_an_unknown_kind_of_schema_is_masked_for_operators():
    stored = ValueCodec(dict[str, Opaque]).dump({"a": ["hunter2"]})
    assert b"hunter2" in show_output(stored, masked=False)
    assert b"hunter2" not in show_output(stored, masked=True)
