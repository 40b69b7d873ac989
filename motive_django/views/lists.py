"""The pages that list instances: all that a person may see, and those that wait for them."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from motive_django import services
from motive_django.chart.errors import Refused
from motive_django.models import Instance
from motive_django.views.base import BaseView
from motive_django.web.lists import PER_PAGE, Lister, ListOptions
from motive_django.web.parameters import cursor_of
from motive_django.web.problems import problem_of


class RowsView(BaseView):
    heading: Any = None

    def get_url(self, instance: Instance) -> str | None:
        return f"{instance.id}/"

    def rows_context(self, page: list[Instance], following: Mapping[str, Any] | None) -> dict[str, Any]:
        return {
            "heading": self.heading,
            "rows": [
                {"instance": row, "url": self.get_url(row), "state": self.states_label(row.state.split(","))}
                for row in page
            ],
            "next_query": following and urlencode({**dict(self.request.GET.lists()), **following}, doseq=True),
        }


class ChartListView(ListOptions, RowsView):
    """The instances that a person may see, and a button that starts one. Route `ChartView` at `<id>/` below it."""

    template_name = "motive_django/list.html"
    heading = gettext_lazy("Your drafts")

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        lister, params = Lister(self.machine, self), self.request.GET
        try:
            page = lister.page(params, self.actor, self.tenant, self.request)
            rows, following, errors = page.rows, page.next, {}
        except Refused as refusal:
            if refusal.code not in ("malformed", "unknown-state"):
                raise
            rows, following, errors = [], None, problem_of(refusal)["errors"]
        search = self._search_form(lister)
        filters = lister.filterset()(params, Instance.objects.none(), request=self.request).form
        labels = {bound.name: bound.label for form in (search, filters) for bound in form}
        return super().get_context_data(
            **self.rows_context(rows, following),
            search=search,
            filters=filters,
            is_narrowed=any(params.get(name) for name in labels),
            is_filtered=any(params.get(name) for name in filters.fields),
            errors=[(labels.get(name), text) for name, texts in errors.items() for text in texts],
            may_start=self.may_start(),
            **kwargs,
        )

    def render_to_response(self, context: dict[str, Any], **options: Any) -> HttpResponse:
        options.setdefault("status", 400 if context["errors"] else 200)
        return super().render_to_response(context, **options)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        started = self.start_instance(request_id=request.POST.get("nonce"))
        return HttpResponseRedirect(f"{started.id}/")

    def _search_form(self, lister: Lister) -> forms.Form:
        states = [node.name for node in self.machine.ordered if node.ancestors and node.kind != "history"]
        orders = [("", _("The usual order") if self.ordering else _("Newest first"))]
        for name, column in lister.orderings().items():
            words = capfirst(column.field.verbose_name)
            orders += [(name, _("%s, ascending") % words), (f"-{name}", _("%s, descending") % words)]
        form = forms.Form(initial=self.request.GET.dict(), use_required_attribute=False)
        if lister.searches():
            form.fields["search"] = forms.CharField(label=_("Search"), widget=forms.SearchInput)
        choices = [("", _("Any")), *((name, self.label(name)) for name in states)]
        form.fields["state"] = forms.ChoiceField(label=_("Step"), choices=choices)
        form.fields["ordering"] = forms.ChoiceField(label=_("Order"), choices=orders)
        return form


class InboxView(RowsView):
    """What waits for the person, oldest first: of its `chart`, or else of those in `routes`, or else of all."""

    template_name = "motive_django/inbox.html"
    heading = gettext_lazy("Waiting for you")
    routes: Mapping[str, str] = {}  # for each chart's name, the name of the route to its `ChartView`

    def get_url(self, instance: Instance) -> str | None:
        if instance.chart in self.routes:
            return reverse(self.routes[instance.chart], kwargs={**self.kwargs, "id": instance.id})
        return f"../{instance.id}/" if self.chart else None

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        found = services.inbox(self.actor, self.chart, tenant=self.tenant)
        if self.routes and not self.chart:
            found = found.filter(chart__in=self.routes)
        after = cursor_of(self.request.GET) or 0
        rows = list(found.filter(number__gt=after)[: PER_PAGE + 1])
        following = {"cursor": rows[PER_PAGE - 1].number} if len(rows) > PER_PAGE else None
        return super().get_context_data(**self.rows_context(rows[:PER_PAGE], following), **kwargs)
