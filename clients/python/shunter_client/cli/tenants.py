"""The commands on tenants, which are for operators."""

import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from shunter_client import Tenant
from shunter_client.cli import output
from shunter_client.cli.session import Limit, Session


def tenants(session: Session, limit: Limit = 50) -> None:
    """List the tenants that have work or settings, deepest first. For operators."""
    output.listing(session.client.list_tenants(), limit, _tenant_list, as_json=session.json)


def tenant(
    session: Session,
    name: Annotated[str, typer.Argument(help="The tenant's name.")],
    weight: Annotated[int | None, typer.Option(help="Its share of the turns. Every tenant starts with 1.")] = None,
    paused: Annotated[
        bool | None, typer.Option("--pause/--resume", help="Stop its jobs from starting, or let them.")
    ] = None,
) -> None:
    """Set a tenant's weight, or pause or resume it. For operators."""
    if weight is None and paused is None:
        raise typer.BadParameter("Give --weight, --pause or --resume.")
    now = session.client.set_tenant(name, weight=weight, paused=paused)
    output.confirm(f"{now.name} is {output.activity(now.paused)}, with weight {now.weight}.", now, as_json=session.json)


def _tenant_list(found: Iterable[Tenant]) -> None:
    def row(each: Tenant) -> Sequence[object]:
        waited = output.span(each.oldest_wait) if sys.stdout.isatty() else each.oldest_wait
        return each.name, output.activity(each.paused), each.weight, each.depth, each.running, waited

    output.table(["name", "state", "weight", "depth", "running", "oldest wait"], map(row, found))
