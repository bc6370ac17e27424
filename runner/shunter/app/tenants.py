"""The in-process calls on tenants. With a principal, they need the role operator."""

from shunter.app.base import AppBase, as_caller, as_writer, on_the_apps_loop
from shunter.core.permissions import require_operator
from shunter.core.principal import Principal
from shunter.errors import InvalidRequest
from shunter.store.tenants import TenantPage, TenantSettings


class TenantCalls(AppBase):
    @on_the_apps_loop
    async def list_tenants(
        self, *, limit: int = 50, cursor: str | None = None, principal: Principal | None = None
    ) -> TenantPage:
        """The tenants that have work or settings, deepest first."""
        require_operator(as_caller(principal))
        if limit < 1:
            raise InvalidRequest("limit must be at least 1.")
        return await self.runtime.store.tenants.page(limit, cursor)

    @on_the_apps_loop
    async def set_tenant(
        self, name: str, *, weight: int | None = None, paused: bool | None = None, principal: Principal | None = None
    ) -> TenantSettings:
        """For every train. A setting that is left out stays as it is."""
        require_operator(as_writer(principal))
        return await self.runtime.store.tenants.put(name, weight, paused)
