"""What execution needs of an app."""

from collections.abc import Callable
from typing import Protocol

from shunter.catalog import Catalog
from shunter.services import Services
from shunter.settings import Settings


class Host(Protocol):
    """`settings` may be replaced until the app starts, so it is read when it is needed."""

    settings: Settings
    trains: Catalog
    services: Services

    @property
    def callbacks(self) -> list[Callable[[], object]]: ...
