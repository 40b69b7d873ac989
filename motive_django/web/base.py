"""What every view of a chart begins with: its chart, caller and tenant, and no transaction."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from django.db import connections, transaction
from django.http import HttpResponseBase
from django.utils.translation import gettext as _

from motive_django import services
from motive_django.chart import registry
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Chart, Role, Snapshot
from motive_django.chart.definition.actors import BadRoleKey
from motive_django.chart.errors import Refused
from motive_django.services.step import access, locking
from motive_django.services.step.loaded import LoadedInstance
from motive_django.stores.instances import Resumable
from motive_django.web import callers, resuming


def outside_transactions(view: Callable[..., Any]) -> Callable[..., Any]:
    """Exempt a view from ATOMIC_REQUESTS, on every database."""
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return view


class ChartMixin:
    """The compiled chart and the caller, for the views of the API and the HTML views."""

    chart: type[Chart[Any]]
    request: Any
    kwargs: Any

    @cached_property
    def machine(self) -> Machine:
        return registry.use(self.chart)

    @cached_property
    def actor(self) -> Actor:
        return callers.principal(self.request, self.resumed and Actor(self.resumed.owner))

    @cached_property
    def resumed(self) -> Resumable | None:
        """The instance, if the caller has come to it by a link to continue later."""
        id = self.kwargs.get("id")
        return None if id is None else resuming.recall(self.request, self.machine.name, str(id))

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponseBase:
        response: HttpResponseBase = super().dispatch(request, *args, **kwargs)  # type: ignore[misc]
        resumed = vars(self).get("resumed")  # only if it was looked up before the write
        if resumed and request.method == "POST":
            resuming.follow(request, resumed)
        return response

    def get_tenant(self) -> Role | None:
        """Override this if the URL names a tenant. Every route is then confined to it."""
        return None

    @cached_property
    def tenant(self) -> Role | None:
        try:
            return access.as_tenant(self.get_tenant())
        except BadRoleKey as error:  # it comes from the URL
            raise Refused("not-found") from error

    def require_tenant_of(self, id: str) -> None:
        """Another tenant's instance, a stranger's and a missing one all get this same answer, before anything else."""
        if self.tenant and self.look_up(id).head.tenant != self.tenant.key:
            raise Refused("not-found")

    def look_up(self, id: str) -> LoadedInstance:
        """The instance without its context, if the caller may see it."""
        return locking.read(self.machine, access.key_of(self.machine, id, self.actor), self.actor, context=False)

    def start_instance(self, **options: Any) -> Snapshot[Any]:
        if self.tenant and not self.machine.tenanted:  # it could not be reached at this address
            raise Refused("forbidden", _("This is started by its parent."))
        return services.start(self.chart, actor=self.actor, tenant=self.tenant, **options)
