"""Filtering, searching, ordering and paging a chart's instances, for the API and for the list page."""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import models
from django.db.models import F, Q, QuerySet
from django.http import QueryDict
from django.utils.translation import gettext as _

from motive_django import services
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Role
from motive_django.chart.errors import Refused, printable, suggest
from motive_django.models import Instance
from motive_django.stores.host import projections
from motive_django.web.matching import ignoring_case
from motive_django.web.parameters import TRUTHS, bad_cursor, cursor_of

PER_PAGE = 25
OWN_COLUMNS = ("state", "created_at", "updated_at")
OWN_PARAMETERS = ("state", "waiting", "search", "ordering", "cursor", "after")
MAX_SEARCH_WORDS = 10
TEXT = (models.CharField, models.TextField)
RANGED = (models.IntegerField, models.DecimalField, models.FloatField, models.DateField, models.DurationField)
SEARCH_PREFIXES = {"^": "istartswith", "=": "iexact"}  # as in DRF


class Column(NamedTuple):
    path: str  # from Instance
    field: Any


class Page(NamedTuple):
    rows: list[Instance]
    next: dict[str, str] | None  # the query parameters that change for the next page


class ListOptions:
    """A view's choice among the projection's columns, `state` and the timestamps. None stands for all that fit."""

    filterset_fields: Sequence[str] | Mapping[str, Sequence[str]] | None = None
    filterset_class: Any = None
    search_fields: Sequence[str] | None = None
    ordering_fields: Sequence[str] | None = None
    ordering: str | Sequence[str] = ()  # by default, newest first


class Lister:
    def __init__(self, machine: Machine, options: ListOptions) -> None:
        self.machine, self.options = machine, options
        self.columns = {name: Column(name, Instance._meta.get_field(name)) for name in OWN_COLUMNS}
        self.relation = ""
        if projection := machine.chart.projection:
            model: Any = projections.model_of(projection)
            self.relation = model._meta.pk.related_query_name()
            for field in (field for field in model._meta.concrete_fields if not field.primary_key):
                self.columns.setdefault(field.name, Column(f"{self.relation}__{field.name}", field))

    def page(self, params: QueryDict, actor: Actor, tenant: Role | None, request: Any = None) -> Page:
        """Access is decided first, so no filter can tell anything of an instance that the actor may not see."""
        chart, states = self.machine.chart, [name for name in params.getlist("state") if name] or None
        if _asks_for_inbox(params):
            found = services.inbox(actor, chart, state=states, tenant=tenant)
        else:
            found = services.instances(chart, actor=actor, state=states, tenant=tenant)
        if params.keys() - OWN_PARAMETERS or self.options.filterset_class:
            found = self._filtered(found, params, request)
        found = self._searched(found, params.get("search", ""))
        return self._page(found, self._order(params.get("ordering", "")), params)

    def parameters(self) -> list[str]:
        """The query parameters that depend on the chart and the view."""
        return [*self.filterset().base_filters, *(["search"] if self.searches() else ()), "ordering", "after"]

    def filterset(self) -> Any:
        """A FilterSet of django-filter."""
        from motive_django.web.filters import filterset  # only lists that are filtered pay for importing django-filter

        if own := self.options.filterset_class:
            for declared in own.base_filters.values():
                if not declared.method:
                    self._column(declared.field_name)
            return own
        given = self.options.filterset_fields
        if given is None:
            able = {name: c.field for name, c in self.columns.items() if not isinstance(c.field, models.JSONField)}
            given = {name: ["exact", *(("gte", "lte") if isinstance(able[name], RANGED) else ())] for name in able}
        lookups = given if isinstance(given, Mapping) else dict.fromkeys(given, ("exact",))
        names = [name for name in lookups if name != "state"]  # `state` is always there, and knows nested states
        return filterset(*((name, lookup, *self._column(name)) for name in names for lookup in lookups[name]))

    def orderings(self) -> dict[str, Column]:
        given = self.options.ordering_fields
        if given is None:  # a text of any length would not fit in the link to the next page
            unbounded = (models.TextField, models.JSONField)
            given = [name for name, c in self.columns.items() if name == "state" or not isinstance(c.field, unbounded)]
        return {name: self._column(name) for name in given}

    def searches(self) -> list[tuple[str, str]]:
        """The path and the lookup of each column that is searched."""
        given = self.options.search_fields
        if given is None:
            texts = [c.path for c in self.columns.values() if c.path != "state" and isinstance(c.field, TEXT)]
            return [(path, "icontains") for path in (*texts, *(["title"] if self.machine.chart.title else ()))]
        return [(self._column(name.lstrip("^=")).path, SEARCH_PREFIXES.get(name[0], "icontains")) for name in given]

    def _column(self, name: str) -> Column:
        if (column := self.columns.get(name.removeprefix(f"{self.relation}__"))) is None:
            raise ImproperlyConfigured(
                f'A list of {self.machine.root.path} cannot use "{name}". '
                f"It can use the columns of the projection, state and the timestamps.{suggest(name, self.columns)}"
            )
        return column

    def _filtered(self, found: QuerySet[Instance], params: QueryDict, request: Any) -> QuerySet[Instance]:
        filters = self.filterset()(params, found, request=request)
        known = [*OWN_PARAMETERS, *filters.filters]
        for name in params.keys() - known if not self.options.filterset_class else ():
            if name.partition("__")[0].removesuffix("_id") in self.columns:  # ignored, it would give too many rows
                raise Refused("malformed", errors={name[:100]: _("There is no such filter.") + suggest(name, known)})
        if not filters.is_valid():
            raise Refused("malformed", errors={name: list(texts) for name, texts in filters.errors.items()})
        return filters.qs  # type: ignore[no-any-return]

    def _searched(self, found: QuerySet[Instance], text: str) -> QuerySet[Instance]:
        words, lookups = text.split(), self.searches()
        if words and not lookups:
            raise Refused("malformed", errors={"search": _("This list has nothing to search.")})
        if len(words) > MAX_SEARCH_WORDS or printable(text) != text:
            raise Refused("malformed", errors={"search": _("Enter up to %d words.") % MAX_SEARCH_WORDS})
        for word in words:
            found = found.filter(reduce(or_, (ignoring_case(path, lookup, word) for path, lookup in lookups)))
        return found

    def _order(self, text: str) -> list[tuple[Column, bool]]:
        """Each column, and whether it descends."""
        asked, usual = [name.strip() for name in text.split(",") if name.strip()], self.options.ordering
        allowed = self.orderings() if asked else {}
        for name in (name.removeprefix("-") for name in asked):
            if name not in allowed:
                problem = _("The list cannot be ordered by this.") + suggest(name, allowed)
                raise Refused("malformed", errors={"ordering": problem})
        names = asked or ([usual] if isinstance(usual, str) else usual)
        order = {name.removeprefix("-"): name.startswith("-") for name in names}
        return [(self._column(name), descends) for name, descends in order.items()]

    def _page(self, found: QuerySet[Instance], order: list[tuple[Column, bool]], params: QueryDict) -> Page:
        """A page begins after the last row of the one before, so rows that come or go meanwhile do not shift it."""
        if any(column.field.model is not Instance for column, _descends in order):
            found = found.filter((f"{self.relation}__isnull", False))  # an inner join lets the column's index lead
        # Null counts as the largest value on both databases, which is the order of PostgreSQL's indexes.
        terms = [F(c.path).desc(nulls_first=True) if down else F(c.path).asc(nulls_last=True) for c, down in order]
        newest_first = order[-1][1] if order else True
        if (cursor := cursor_of(params)) is not None:
            found = found.filter(
                _after(order, params.get("after", "[]"), Q(("number__lt" if newest_first else "number__gt", cursor)))
            )
        found = found.annotate(**{f"sorted_{index}": F(column.path) for index, (column, _descends) in enumerate(order)})
        rows = list(found.order_by(*terms, "-number" if newest_first else "number")[: PER_PAGE + 1])
        if len(rows) <= PER_PAGE:
            return Page(rows, None)
        last = rows[PER_PAGE - 1]
        values = json.dumps([getattr(last, f"sorted_{index}") for index in range(len(order))], default=str)
        return Page(rows[:PER_PAGE], {"cursor": str(last.number)} | ({"after": values} if order else {}))


def _asks_for_inbox(params: QueryDict) -> bool:
    text = params.get("waiting", "false").strip().lower() or "true"  # `?waiting` alone is a yes
    if text not in TRUTHS:
        raise Refused("malformed", errors={"waiting": _("Enter true or false.")})
    return TRUTHS[text]


def _after(order: list[tuple[Column, bool]], text: str, later: Q) -> Q:
    """The rows that follow one with these values. `later` decides among those that have the same."""
    try:
        given = list(zip(order, json.loads(text), strict=True))
        pairs = [(c.path, down, None if value is None else _read(c.field, value)) for (c, down), value in given]
    except (ValueError, TypeError, RecursionError, ValidationError) as error:
        raise bad_cursor("after") from error
    for path, descends, value in reversed(pairs):
        is_null = Q((f"{path}__isnull", True))
        if value is None:
            later = (is_null & later) | ~is_null if descends else is_null & later
        else:
            beyond = Q((f"{path}__lt", value)) if descends else Q((f"{path}__gt", value)) | is_null
            later = beyond | (Q((path, value)) & later)
    return later


def _read(field: Any, value: object) -> Any:
    if not isinstance(value, str | int | float) or printable(str(value)) != str(value):
        raise ValueError
    return field.to_python(value)
