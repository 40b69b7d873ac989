"""A chart's context class: the one that it declares, with the fields that its pages need besides."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, get_args, get_origin

from pydantic import create_model

from motive_django.chart.compiler.nodes import Edge
from motive_django.chart.compiler.pages import shown_by
from motive_django.chart.definition import Chart, Context
from motive_django.chart.definition.files import Files, files
from motive_django.chart.definition.pages import BasePage, checked_by
from motive_django.chart.errors import ChartError, suggest

CAN_HOLD_NO_INPUT = (str, int, float, bool, list, tuple, set)


def name_pages(edges: Sequence[Edge]) -> None:
    """A page with no `field` is named after the state that shows it."""
    for edge in edges:
        for page in shown_by(edge):
            page.name_after(edge.source.name)
    for edge in edges:
        if any(not page.field for page in checked_by(edge)):
            raise ChartError(f"{edge.source.path}: give the Page a `field`, since no state shows it by itself.")


def context_of(chart: type[Chart[Any]], pages: Iterable[BasePage], editable: Collection[str]) -> type[Context]:
    declared = _declared(chart)
    owners: dict[str, BasePage] = {}
    gained: dict[str, Any] = {}
    for page in pages:
        for name in page.names:
            if name in declared.model_fields:
                problem = _why_unfit(declared, page, name)
            else:
                problem = _why_not_gained(declared, page, name, owners.setdefault(name, page), editable)
                most = page.file_counts.get(name)
                gained[name] = (Files, files(max_count=most)) if most else (dict, {})
            if problem:
                raise ChartError(f"{chart.__name__}: {problem}")
    if not gained:
        return declared
    name = f"{chart.__name__}Context" if declared is Context else declared.__name__
    return create_model(name, __base__=declared, __module__=chart.__module__, **gained)


def _why_unfit(context: type[Context], page: BasePage, name: str) -> str | None:
    kind = context.model_fields[name].annotation
    if name in page.file_counts:
        needed, fits = "motive.Files", kind == Files
    else:
        needed, fits = "a dict", (get_origin(kind) or kind) not in CAN_HOLD_NO_INPUT
    return None if fits else f"{page} needs {context.__name__}.{name} to be {needed}. Rename one of them."


def _why_not_gained(
    context: type[Context], page: BasePage, name: str, owner: BasePage, editable: Collection[str]
) -> str | None:
    if owner.identity != page.identity:
        return f'{owner} and {page} both need the field "{name}". Rename one of them.'
    if name.startswith(("_", "model_")) or hasattr(context, name) or not name.isidentifier():
        return f'{page} needs the field "{name}", which no context can have. Choose another name.'
    if name not in editable:
        return f'{page} needs the field "{name}", which no state has in `editable`.{suggest(name, editable)}'
    return None


def _declared(chart: type[Chart[Any]]) -> type[Context]:
    for base in (base for cls in chart.__mro__ for base in vars(cls).get("__orig_bases__", ())):
        for argument in get_args(base):
            if isinstance(argument, type):
                if not issubclass(argument, Context):
                    raise ChartError(f"{chart.__name__}: derive {argument.__name__} from motive.Context.")
                return argument
    return Context
