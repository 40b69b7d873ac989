"""Filtering, searching, ordering and paging a chart's instances, for the API and for the list page."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import models
from django.db.models import F, Q, QuerySet
from django.http import QueryDict
from django.utils.translation import gettext as _

from motive_django import services
from motive_django.chart.compiler import Machine
from motive_django.chart.definition import Actor, Chart, Role, Snapshot
from motive_django.chart.errors import Refused, printable, suggest
from motive_django.models import Instance
from motive_django.stores.host import projections
from motive_django.web.matching import ignoring_case
from motive_django.web.parameters import TRUTHS, bad_cursor, cursor_of

PER_PAGE = 25
OWN_COLUMNS = ("state", "created_at", "updated_at")
OWN_PARAMETERS = ("state", "waiting", "search", "ordering", "cursor", "after")
MAX_SEARCH_WORDS = 10
WITHHELD = "withheld"  # as `after`, in place of the values of a row that the person may not see
TEXT = (models.CharField, models.TextField)
RANGED = (models.IntegerField, models.DecimalField, models.FloatField, models.DateField, models.DurationField)
SEARCH_PREFIXES = {"^": "istartswith", "=": "iexact"}  # as in DRF


class Column(NamedTuple):
    path: str  # from Instance
    field: Any


class Sort(NamedTuple):
    column: Column
    descends: bool


class ListPage:
    """The rows of one page of a list."""

    def __init__(self, chart: type[Chart[Any]], rows: list[Instance], actor: Actor) -> None:
        self.chart, self.rows, self.actor = chart, rows, actor
        self.next: dict[str, str] | None = None  # the query parameters that change for the next page
        # The list went by the stored editors and viewers, and the chart may no longer name them.
        if chart.editors or chart.viewers:
            self.rows = [row for row in rows if not _is_not_found(self.snapshots[row.number])]

    @cached_property
    def snapshots(self) -> dict[int, Snapshot[Any] | Refused]:
        """Each row's snapshot or refusal, by its number."""
        found = services.snapshots(self.chart, self.rows, actor=self.actor)
        return {row.number: snapshot for row, snapshot in zip(self.rows, found, strict=True)}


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
        if machine.chart.projection:
            model: Any = projections.model_of(machine.chart.projection)
            self.relation = model._meta.pk.related_query_name()
            for field in (field for field in model._meta.concrete_fields if not field.primary_key):
                self.columns.setdefault(field.name, Column(f"{self.relation}__{field.name}", field))

    def page(self, params: QueryDict, actor: Actor, tenant: Role | None, request: Any = None) -> ListPage:
        """Access is decided first, so no filter can tell anything of an instance that the actor may not see."""
        chart = self.machine.chart
        states = [name for name in params.getlist("state") if name] or None
        if _asks_for_inbox(params):
            found = services.inbox(actor, chart, state=states, tenant=tenant)
        else:
            found = services.instances(chart, actor=actor, state=states, tenant=tenant)
        if params.keys() - OWN_PARAMETERS or self.options.filterset_class:
            found = self._filtered(found, params, request)
        found = self._searched(found, params.get("search", ""))
        return self._page(found, self._order(params.get("ordering", "")), params, actor)

    def parameters(self) -> list[str]:
        """The query parameters that depend on the chart and the view."""
        return [*self.filterset().base_filters, *(["search"] if self.searches() else ()), "ordering", "after"]

    def filterset(self) -> Any:
        """A FilterSet of django-filter."""
        from motive_django.web.filters import filterset  # only lists that are filtered pay for importing django-filter

        own = self.options.filterset_class
        if own:
            for declared in own.base_filters.values():
                if not declared.method:
                    self._column(declared.field_name)  # raises if the list may not use it
            return own
        given = self.options.filterset_fields
        if given is None:
            given = {name: _usual_lookups(column.field) for name, column in self.columns.items()}
        lookups = given if isinstance(given, Mapping) else dict.fromkeys(given, ("exact",))
        names = [name for name in lookups if name != "state"]  # `state` is always there, and knows nested states
        return filterset(*((name, lookup, *self._column(name)) for name in names for lookup in lookups[name]))

    def orderings(self) -> dict[str, Column]:
        given = self.options.ordering_fields
        if given is None:  # a text of any length would not fit in the link to the next page
            unbounded = (models.TextField, models.JSONField)
            columns = self.columns.items()
            given = [name for name, column in columns if name == "state" or not isinstance(column.field, unbounded)]
        return {name: self._column(name) for name in given}

    def searches(self) -> list[tuple[str, str]]:
        """The path and the lookup of each column that is searched."""
        given = self.options.search_fields
        if given is None:
            paths = [path for path, field in self.columns.values() if path != "state" and isinstance(field, TEXT)]
            if self.machine.chart.title:
                paths.append("title")
            return [(path, "icontains") for path in paths]
        return [(self._column(name.lstrip("^=")).path, SEARCH_PREFIXES.get(name[0], "icontains")) for name in given]

    def _column(self, name: str) -> Column:
        column = self.columns.get(name.removeprefix(f"{self.relation}__"))
        if column is None:
            raise ImproperlyConfigured(
                f'A list of {self.machine.root.path} cannot use "{name}". '
                f"It can use the columns of the projection, state and the timestamps.{suggest(name, self.columns)}"
            )
        return column

    def _filtered(self, found: QuerySet[Instance], params: QueryDict, request: Any) -> QuerySet[Instance]:
        filters = self.filterset()(params, found, request=request)
        known = [*OWN_PARAMETERS, *filters.filters]
        unknown = () if self.options.filterset_class else params.keys() - known
        for name in unknown:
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

    def _order(self, text: str) -> list[Sort]:
        asked = [name.strip() for name in text.split(",") if name.strip()]
        usual = self.options.ordering
        allowed = self.orderings() if asked else {}
        for name in (name.removeprefix("-") for name in asked):
            if name not in allowed:
                problem = _("The list cannot be ordered by this.") + suggest(name, allowed)
                raise Refused("malformed", errors={"ordering": problem})
        names = asked or ([usual] if isinstance(usual, str) else usual)
        order = {name.removeprefix("-"): name.startswith("-") for name in names}
        return [Sort(self._column(name), descends) for name, descends in order.items()]

    def _page(self, found: QuerySet[Instance], order: list[Sort], params: QueryDict, actor: Actor) -> ListPage:
        """A page begins after the last row of the one before, so rows that come or go meanwhile do not shift it."""
        if any(sort.column.field.model is not Instance for sort in order):
            found = found.filter((f"{self.relation}__isnull", False))  # an inner join lets the column's index lead
        sorted_by = {f"sorted_{index}": F(sort.column.path) for index, sort in enumerate(order)}
        tie_breaker = "-number" if _is_newest_first(order) else "number"
        found = _from_cursor(found, order, params).annotate(**sorted_by).order_by(*map(_term, order), tie_breaker)
        rows = list(found[: PER_PAGE + 1])
        page = ListPage(self.machine.chart, rows[:PER_PAGE], actor)
        if len(rows) > PER_PAGE:
            last = rows[PER_PAGE - 1]
            page.next = {"cursor": str(last.number)}
            if order:
                values = [getattr(last, name) for name in sorted_by]
                page.next["after"] = json.dumps(values, default=str) if last in page.rows else WITHHELD
        return page


def _is_not_found(snapshot: Snapshot[Any] | Refused) -> bool:
    return isinstance(snapshot, Refused) and snapshot.code == "not-found"


def _usual_lookups(field: Any) -> list[str]:
    if isinstance(field, models.JSONField):
        return []
    return ["exact", "gte", "lte"] if isinstance(field, RANGED) else ["exact"]


def _asks_for_inbox(params: QueryDict) -> bool:
    text = params.get("waiting", "false").strip().lower() or "true"  # `?waiting` alone is a yes
    if text not in TRUTHS:
        raise Refused("malformed", errors={"waiting": _("Enter true or false.")})
    return TRUTHS[text]


def _term(sort: Sort) -> Any:
    """Null counts as the largest value on both databases, which is the order of PostgreSQL's indexes."""
    value = F(sort.column.path)
    return value.desc(nulls_first=True) if sort.descends else value.asc(nulls_last=True)


def _is_newest_first(order: list[Sort]) -> bool:
    """Among rows with equal values."""
    return order[-1].descends if order else True


def _from_cursor(found: QuerySet[Instance], order: list[Sort], params: QueryDict) -> QuerySet[Instance]:
    """The rows that follow the last row of the page before."""
    cursor = cursor_of(params)
    if cursor is None:
        return found
    after = params.get("after", "[]")
    values = _stored_values(found, order, cursor) if order and after == WITHHELD else _given_values(order, after)
    later = Q(number__lt=cursor) if _is_newest_first(order) else Q(number__gt=cursor)
    for sort, value in reversed(list(zip(order, values, strict=True))):
        later = _following(sort, value, if_equal=later)
    return found.filter(later)


def _following(sort: Sort, value: Any, *, if_equal: Q) -> Q:
    path = sort.column.path
    is_null = Q((f"{path}__isnull", True))
    if value is None:
        return (is_null & if_equal) | ~is_null if sort.descends else is_null & if_equal
    is_beyond = Q((f"{path}__lt", value)) if sort.descends else Q((f"{path}__gt", value)) | is_null
    return is_beyond | (Q((path, value)) & if_equal)


def _stored_values(found: QuerySet[Instance], order: list[Sort], number: int) -> Sequence[Any]:
    values = found.filter(number=number).values_list(*(sort.column.path for sort in order)).first()
    if values is None:
        raise bad_cursor("after")
    return list(values)


def _given_values(order: list[Sort], text: str) -> list[Any]:
    try:
        return [_read(sort.column.field, value) for sort, value in zip(order, json.loads(text), strict=True)]
    except (ValueError, TypeError, RecursionError, ValidationError) as error:
        raise bad_cursor("after") from error


def _read(field: Any, value: object) -> Any:
    if value is None:
        return None
    if not isinstance(value, str | int | float) or printable(str(value)) != str(value):
        raise ValueError
    return field.to_python(value)
