"""Which pages a chart's states have, and which of them a person can be shown now."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from motive_django.chart.compiler import Node
from motive_django.chart.definition import SYSTEM, Actor, Step
from motive_django.chart.definition.pages import checked_by
from motive_django.forms import Page
from motive_django.forms.sequences import applying
from motive_django.services.step.locking import LoadedInstance


class Outline:
    def __init__(self, instance: LoadedInstance, actor: Actor) -> None:
        self.instance, self.machine, self.config = instance, instance.machine, instance.config
        self.step = instance.run(actor).step(self.machine.root)
        self.is_editor = actor is SYSTEM or instance.is_editable_by(actor)
        self.active = [node.name for node in self.config.nodes if node.ancestors]

    @cached_property
    def homes(self) -> dict[Page, Node]:
        """Each page, with the first state that shows it."""
        found: dict[Page, Node] = {}
        for node in self.machine.ordered:
            for page in self.pages_of(node):
                found.setdefault(page, node)
        return found

    @cached_property
    def steps(self) -> dict[Page, Step]:
        """The pages that apply, each with the step that it sees."""
        return applying(list(self.homes), self.step)

    def pages_of(self, node: Node) -> list[Page]:
        """A state shows the Django forms that its own transitions validate."""
        found = dict.fromkeys(c.fn for edge in node.edges for c in edge.conditions if isinstance(c.fn, Page))
        return [page for page in found if not page.is_serializer and self.machine.hidden.isdisjoint(page.names)]

    def forms_of(self, names: Sequence[str]) -> dict[Page, Step]:
        """The pages of these states that apply."""
        nodes = [self.machine.nodes[name] for name in names if name in self.machine.nodes]
        pages = [(page, node in self.config.nodes) for node in nodes for page in self.pages_of(node)]
        return {
            page: self.steps.get(page, self.step)
            for page, is_active in pages
            if page in self.steps or (is_active and page.applies(self.step))
        }

    def editable_forms_of(self, names: Sequence[str]) -> dict[Page, Step]:
        return {page: step for page, step in self.forms_of(names).items() if self.may_edit(page)}

    def may_edit(self, page: Page) -> bool:
        return self.is_editor and not self.config.read_only and not self.config.editable.isdisjoint(page.names)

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
