"""What every command shares: the connection options, and errors turned into exit codes."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

import typer

from shunter_client import Client, errors
from shunter_client.cli import output


class Exit(IntEnum):
    JOB_FAILED = 1
    USAGE = 2
    REFUSED = 3
    NOT_ALLOWED = 4
    NOT_FOUND = 5
    SERVER = 6
    TIMEOUT = 7


_EXITS: list[tuple[type[errors.ShunterError], Exit]] = [
    (errors.JobFailed, Exit.JOB_FAILED),
    (errors.Rejected, Exit.REFUSED),
    (errors.Conflict, Exit.REFUSED),
    (errors.Unauthenticated, Exit.NOT_ALLOWED),
    (errors.Forbidden, Exit.NOT_ALLOWED),
    (errors.NotFound, Exit.NOT_FOUND),
    (errors.WaitTimeout, Exit.TIMEOUT),
]


def exit_for(error: errors.ShunterError) -> Exit:
    return next((code for kind, code in _EXITS if isinstance(error, kind)), Exit.SERVER)


Limit = Annotated[int, typer.Option(min=0, help="How many at most; 0 for all.")]


@dataclass(frozen=True)
class Session:
    client: Client
    json: bool


def shared_options(
    context: typer.Context,
    url: Annotated[str | None, typer.Option(help="The server. Defaults to SHUNTER_URL.")] = None,
    api_key: Annotated[str | None, typer.Option(help="A key or a JWT. Defaults to SHUNTER_API_KEY.")] = None,
    retries: Annotated[int | None, typer.Option(min=0, help="Further tries when the server is away.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Enqueue, run and look after the jobs of a Shunter server."""
    given = {"url": url, "api_key": api_key, "retries": retries, "json": json or None}
    context.ensure_object(dict).update({name: value for name, value in given.items() if value is not None})


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command its `Session`, and the shared options, so that they work after its name as well as before."""
    shared = inspect.signature(shared_options).parameters

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        context = arguments["context"]
        shared_options(**{name: arguments.pop(name) for name in shared})
        options = {"retries": 6, **context.obj}
        as_json = options.pop("json", False)
        try:
            client = Client(**options)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        try:
            with client:
                command(Session(client, as_json), **arguments)
        except errors.ShunterError as error:
            output.complain(error, as_json=as_json)
            raise typer.Exit(exit_for(error)) from None

    _, *own = inspect.signature(command).parameters.values()
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run
