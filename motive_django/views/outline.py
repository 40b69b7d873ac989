"""Which pages a chart's states have, and which of them a person can be shown now."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

from motive_django.chart import codec
from motive_django.chart.compiler import Machine, Node
from motive_django.chart.compiler.pages import is_wizard, shown_by
from motive_django.chart.definition import SYSTEM, Actor, Step
from motive_django.chart.definition.pages import checked_by
from motive_django.chart.errors import Refused
from motive_django.chart.fold.rehearsal import Option, OptionsRun
from motive_django.chart.fold.run import Run
from motive_django.forms import Page
from motive_django.forms.paging import CheckAll, Paging
from motive_django.forms.sequences import AllOf, applying
from motive_django.services.step.loaded import LoadedInstance


class Outline:
    def __init__(self, instance: LoadedInstance, actor: Actor, run: Run | None = None) -> None:
        self.instance, self.machine, self.config = instance, instance.machine, instance.config
        self.actor, self.run = actor, run or instance.run(actor)
        self.step = self.run.step(self.machine.root)
        self.pages = _pages_by_state(self.machine)
        self.is_editor = actor is SYSTEM or instance.is_editable_by(actor)
        self.active = [node.name for node in self.config.nodes if node.ancestors]

    @cached_property
    def homes(self) -> dict[Page, Node]:
        """Each page, with the first state that shows it."""
        found: dict[Page, Node] = {}
        for node, pages in self.pages.items():
            for page in pages:
                found.setdefault(page, node)
        return found

    @cached_property
    def steps(self) -> dict[Page, Step]:
        """The pages that apply, each with the step that it sees."""
        return applying([page for page in self.homes if not self._was_never_asked(page)], self.step)

    def _was_never_asked(self, page: Page) -> bool:
        """Such as a page that a deploy has added since the submission."""
        checks = self.run.checks
        return bool(self.instance.head.submitted) and checks.of(page) is None and not checks.is_editable(page)

    def step_of(self, page: Page) -> Step:
        """The step from which a page's form is made."""
        return self.steps.get(page, self.step) if page.kwargs or page.instance else self.step

    @cached_property
    def paging(self) -> Paging | None:
        """That of the wizard whose summary the instance is at."""
        return next((wizard.paging for wizard in self._wizards if wizard.summary in self.active), None)

    @cached_property
    def _wizards(self) -> list[Any]:
        return [node.declared for node in self.config.nodes if is_wizard(node)]

    @property
    def is_at_skipped_page(self) -> bool:
        """Whether an earlier answer has changed, so that the page of a wizard's present state no longer applies."""
        states = [name for wizard in self._wizards for name in wizard.pages if name in self.active]
        return bool(states) and not self.config.read_only and self.is_editor and self._are_skipped(states)

    def _are_skipped(self, states: Sequence[str]) -> bool:
        pages = self.pages_in(states)
        return bool(pages) and not any(page in self.steps for page in pages)

    def title_of(self, page: Page) -> str:
        """The name of its state, or of its field if that state shows another page before it."""
        home = self.homes[page]
        return home.name if self.pages[home][0] is page else page.field

    @cached_property
    def is_out_of_date(self) -> bool:
        """Whether a wizard must go through its pages again before it can be submitted."""
        if self.paging is None or self.config.read_only:
            return False
        return self.paging.is_out_of_date(self.step)

    @cached_property
    def unchecked_rows(self) -> str:
        """A hash of the stored rows that a summary shows with no check, against which a submit could compare them."""
        live = (
            page for page in self.homes if page.is_formset and page.edits_rows and self.run.checks.is_editable(page)
        )
        unchecked = [page for page in live if self.run.checks.of(page) is None and page in self.steps]
        if not unchecked:
            return ""
        return codec.fingerprint([page.clean(self.steps[page]).rows for page in unchecked])

    def pages_in(self, names: Sequence[str]) -> list[Page]:
        nodes = [self.machine.nodes[name] for name in names if name in self.machine.nodes]
        return list(dict.fromkeys(page for node in nodes for page in self.pages[node]))

    def forms_of(self, names: Sequence[str]) -> dict[Page, Step]:
        """The pages of these states that apply."""
        return {
            page: self.steps.get(page, self.step)
            for page in self.pages_in(names)
            if page in self.steps
            or (page in self.pages_in([node.name for node in self.config.nodes]) and page.applies(self.step))
        }

    def editable_forms_of(self, names: Sequence[str]) -> dict[Page, Step]:
        return {page: step for page, step in self.forms_of(names).items() if self.may_edit(page)}

    def may_edit(self, page: Page) -> bool:
        return self.is_editor and self.run.checks.is_editable(page)

    def progress(self) -> Iterator[Node]:
        """The states whose pages apply, and their siblings that come before submitting."""
        homes = set(self.homes.values())
        parents = {node.parent for node in homes if node.ancestors}
        for node in self.machine.ordered:
            is_after = node.declared.committed or node.bit & self.machine.effect_targets
            is_step = node.ancestors and node.parent in parents and node.kind not in ("final", "history")
            is_skipped = node in homes and node.name not in self.active and not self.forms_of([node.name])
            if is_step and not (is_after or is_skipped):
                yield node

    def checks(self, command: type, pages: Sequence[Page]) -> bool:
        """Whether a command validates one of these pages, and so is the way forward."""
        return any(page in pages for edge in self.config.candidates(command) for page in checked_by(edge))

    def options(self, *, as_summary: bool = False) -> list[Option]:
        kind = partial(_SummaryRun, self.step) if as_summary else OptionsRun
        return kind(self.machine, self.instance.snapshot, self.actor, self.instance.head.now, self.instance).options()

    def is_wizards_submit(self, command: type) -> bool:
        return any(isinstance(c.fn, CheckAll) for edge in self.config.candidates(command) for c in edge.conditions)


class _SummaryRun(OptionsRun):
    """Also asks the guards that come after valid pages, which a summary cleans in any case."""

    def __init__(self, summary: Step, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.summary = summary

    def validate(self, fn: Callable[[Step], Any], node: Node) -> Any:
        is_followed = any(condition.fn is fn for edge in node.edges for condition in edge.conditions[:-1])
        validators = fn.validators if isinstance(fn, AllOf) else [fn]
        # The forms of a page that is no longer editable are not run for a look.
        if is_followed and all(isinstance(one, Page) and self.checks.is_editable(one) for one in validators):
            with suppress(Refused):
                return self.call(fn, self.summary)
        return super().validate(fn, node)


@lru_cache(maxsize=256)
def _pages_by_state(machine: Machine) -> dict[Node, list[Page]]:
    """A state shows the Django forms that its own transitions validate."""
    found = {}
    for node in machine.ordered:
        pages = dict.fromkeys(page for edge in node.edges for page in shown_by(edge) if isinstance(page, Page))
        found[node] = [page for page in pages if not page.is_serializer and not machine.places[page].is_hidden]
    return found
