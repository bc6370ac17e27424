"""A train that cannot work is refused when it is registered, with its name and the reason."""

import pytest
from pydantic import BaseModel

from shunter import App, Train
from shunter.errors import ConfigurationError
from tests.support.hooks import Ask, Note


class Ambiguous(BaseModel):
    name: str
    NAME: str


async def run(self, input: Ask) -> None: ...
async def takes_a_table(self, input: Note) -> None: ...
async def takes_ambiguous(self, input: Ambiguous) -> None: ...
async def takes_anything(self, input) -> None: ...
async def takes_undefined(self, input: "Later") -> None: ...  # noqa: F821
async def takes_more(self, input: Ask, extra: int) -> None: ...


@pytest.mark.parametrize(
    ("members", "options", "reason"),
    [
        ({"run": takes_a_table}, {}, "table"),
        ({"run": takes_ambiguous}, {}, "case"),
        ({"run": takes_anything}, {}, "annotate input"),
        ({"run": takes_more}, {}, "not extra"),
        ({"on_queue": lambda *_: None}, {}, "on_queue must be an async def"),
        ({"queue_subject_key": run}, {}, "queue_subject_key must be a plain def"),
        ({"authorize": lambda *_: True}, {}, "classmethod"),
        ({"__init__": lambda self, crm: None}, {}, "Inject"),
        ({}, {"max_concurrent_run": 0}, "max_concurrent_run"),
        ({}, {"retry": 1}, "retry"),
        ({"on_queue": run}, {}, r"on_queue must take \(input, ctx\)"),
        ({"on_end": takes_more}, {}, r"on_end must take \(input, job, ctx\)"),
        ({"on_enqueue": takes_more}, {}, "name it on_queue"),
        ({"authorise": classmethod(lambda *_: False)}, {}, "name it authorize"),
        ({"roles": {"admin"}}, {}, "pass roles= to app.train"),
        ({"run": takes_undefined}, {}, "'Later' is not defined. Define or import it above"),
    ],
)
def test_a_faulty_train_is_refused(members, options, reason):
    with pytest.raises(ConfigurationError, match=f"faulty.*{reason}"):
        App().train("faulty", **options)(type("Faulty", (Train,), {"run": run, **members}))


@pytest.mark.parametrize("name", ["", "a/b", "a b", "x" * 201, "taken"])
def test_a_name_fits_in_a_path_and_is_used_once(name):
    app, train = App(), type("Example", (Train,), {"run": run})
    app.train("taken")(train)
    with pytest.raises(ConfigurationError, match="name"):
        app.train(name)(train)
