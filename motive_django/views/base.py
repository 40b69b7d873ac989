"""The base class of the HTML views, and `ChartListView`, which lists a person's instances."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any
from uuid import uuid4

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.mixins import AccessMixin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.utils.decorators import method_decorator
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.generic import TemplateView

from motive_django import services
from motive_django.api import responses
from motive_django.api.viewsets import outside_transactions
from motive_django.chart import registry
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Chart
from motive_django.chart.errors import Refused
from motive_django.services.step import access

PER_PAGE = 25


@method_decorator([never_cache, csrf_protect], name="dispatch")
class BaseView(AccessMixin, TemplateView):
    chart: type[Chart[Any]] = None  # type: ignore[assignment]
    base_template = "motive_django/base.html"
    labels: Mapping[str, Any] = {}  # The keys are the names of states and commands.

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        # A claim, or a file's row, must be committed before the work outside the database starts.
        view = outside_transactions(super().as_view(**initkwargs))
        # PRINCIPAL decides who must log in, as in the API. LoginRequiredMiddleware knows only `request.user`.
        return login_not_required(view)

    @cached_property
    def machine(self) -> Machine:
        return registry.use(self.chart)

    @cached_property
    def actor(self) -> Actor:
        return access.principal(self.request)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            self.actor  # noqa: B018  (This requires a login even on a subclass's page that never uses the actor.)
            return super().dispatch(request, *args, **kwargs)
        except Refused as refusal:
            if refusal.code == "unauthenticated":
                return self.handle_no_permission()
            if refusal.code == "not-found" or (refusal.code == "malformed" and "id" in refusal.errors):
                raise Http404 from refusal
            if refusal.code == "forbidden":
                raise PermissionDenied(gettext(refusal.detail)) from refusal
            problem = responses.problem(refusal)
            context = {"problem": problem, "base_template": self.base_template}
            return self.response_class(request, "motive_django/problem.html", context, status=problem["status"])

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(base_template=self.base_template, nonce=uuid4().hex, **kwargs)

    def label(self, name: str) -> Any:
        return self.labels.get(name) or capfirst(camel_case_to_spaces(name))


class ChartListView(BaseView):
    """The instances that a person may see, and a button that starts one. Route `ChartView` at `<id>/` below it."""

    template_name = "motive_django/list.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        found = services.instances(self.chart, actor=self.actor)
        page = Paginator(found, PER_PAGE).get_page(self.request.GET.get("page"))
        rows = [(row, [self.label(name) for name in row.state.split(",")]) for row in page]
        return super().get_context_data(page=page, rows=rows, **kwargs)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        started = services.start(self.chart, actor=self.actor, request_id=request.POST.get("nonce"))
        return HttpResponseRedirect(f"{started.id}/")
