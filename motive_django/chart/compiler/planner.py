"""Works out which states a set of transitions exits and enters, and which actions run in which order.

This is the part of the W3C SCXML algorithm (Appendix D) that needs no data, so a plan can be cached.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from motive_django.chart.compiler.nodes import Edge, Node, StateTree
from motive_django.chart.definition import Effect
from motive_django.chart.definition.snapshot import Memory
from motive_django.chart.definition.transitions import Action

# One operation: its kind, its function, action or state, the states that are active then, and the declaring state.
Op = tuple[str, Any, int, Node]


@dataclass(frozen=True, slots=True)
class Plan:
    """One microstep, worked out once for a configuration and the transitions that are enabled in it."""

    edges: tuple[Edge, ...]
    ops: tuple[Op, ...]
    state: tuple[str, ...]
    memory: Memory
    effect: Effect | None
    entered: int


class Planner:
    def __init__(self, tree: StateTree, active: int, memory: Memory) -> None:
        self.tree = tree
        self.active = active
        self.memory = dict(memory)
        self.entering = 0
        self.ops: list[Op] = []

    def start(self) -> Plan:
        self.add_descendants(self.tree.root)
        return self.finish(())

    def microstep(self, enabled: tuple[Edge, ...]) -> Plan:
        domains = {edge: self.domain(edge) for edge in enabled if edge.targets}
        exits = {edge: domains[edge].inside & self.active if edge.targets else 0 for edge in enabled}
        edges = _without_conflicts(exits)
        self.exit(sum(exits[edge] for edge in edges))
        for edge in edges:
            self.perform(edge.actions, edge.source)
        for edge in edges:
            if edge.targets:
                others = self.entering
                self.add_targets(edge.targets, domains[edge])
                # From inside a parent to its history, Appendix D would also enter states that were never left.
                self.entering = others | (self.entering & domains[edge].inside)
        return self.finish(edges)

    def finish(self, edges: tuple[Edge, ...]) -> Plan:
        for node in self.tree.among(self.entering):
            self.enter(node)
        state = tuple(sorted(node.name for node in self.tree.among(self.active) if not node.children))
        if self.active & self.tree.final_states:
            self.exit(self.active)  # exitInterpreter
        effect = next((edge.effect for edge in edges if edge.effect), None)
        return Plan(edges, tuple(self.ops), state, tuple(sorted(self.memory.items())), effect, self.entering)

    def perform(self, actions: Iterable[Action], node: Node) -> None:
        self.ops += [(action.kind, action if action.to else action.fn, self.active, node) for action in actions]

    def exit(self, leaving: int) -> None:
        nodes = self.tree.among(leaving)
        for node in nodes:
            for history in node.histories:
                below = self.tree.among(node.inside & self.active)
                deep = history.declared.deep
                kept = (n.name for n in below if (not n.children if deep else n.parent is node))
                self.memory[history.name] = tuple(kept)
        for node in reversed(nodes):
            self.perform(node.exit, node)
            if node.has_rows:
                self.ops.append(("cancel_rows", node, self.active, node))
            self.active &= ~node.bit

    def enter(self, node: Node) -> None:
        self.active |= node.bit
        if node.has_rows:
            self.ops.append(("add_rows", node, self.active, node))
        self.perform(node.entry, node)
        if node.kind == "final" and node.parent.ancestors:
            self.ops.append(("done", node.parent, self.active, node))
            around = node.parent.parent
            if around.kind == "parallel" and self.is_complete(around):
                self.ops.append(("done", around, self.active, node))

    def is_complete(self, node: Node) -> bool:
        if node.kind == "parallel":
            return all(self.is_complete(child) for child in node.children)
        return any(child.kind == "final" and child.bit & self.active for child in node.children)

    def domain(self, edge: Edge) -> Node:
        """getTransitionDomain. It is never a parallel state."""
        targets = self.effective(edge.targets)
        own = (edge.source,) if edge.internal or not edge.source.ancestors else ()
        return next(
            node
            for node in (*own, *edge.source.ancestors)
            if node.kind == "compound" and all(node.inside & target.bit for target in targets)
        )

    def effective(self, targets: Iterable[Node]) -> list[Node]:
        nested = (self.effective(self.history_targets(t)) if t.kind == "history" else [t] for t in targets)
        return [node for nodes in nested for node in nodes]

    def history_targets(self, history: Node) -> list[Node]:
        if history.name in self.memory:
            return [self.tree.nodes[name] for name in self.memory[history.name]]
        parent = history.parent
        default = parent.children if parent.kind == "parallel" else parent.initial
        return list(history.initial or [n for n in default if n not in parent.histories] or parent.children[:1])

    def add_targets(self, targets: Iterable[Node], below: Node) -> None:
        for target in targets:
            self.add_descendants(target)
        for target in self.effective(targets):
            for ancestor in target.ancestors[: target.ancestors.index(below)]:
                self.entering |= ancestor.bit
                self.add_regions(ancestor)

    def add_descendants(self, node: Node) -> None:
        if node.kind == "history":
            self.add_targets(self.history_targets(node), node.parent)
            return
        self.entering |= node.bit
        if node.kind == "compound":
            self.add_targets(node.initial, node)
        self.add_regions(node)

    def add_regions(self, node: Node) -> None:
        for region in node.children if node.kind == "parallel" else ():
            if not self.entering & (region.bit | region.inside):
                self.add_descendants(region)


def entered_by(tree: StateTree, targets: tuple[Node, ...], edge: Edge | None = None) -> int:
    """The states that are entered on the way to these targets, by `edge` or from outside, with nothing remembered."""
    planner = Planner(tree, 0, ())
    planner.add_targets(targets, planner.domain(edge) if edge else tree.root)
    return planner.entering


def _without_conflicts(exits: dict[Edge, int]) -> tuple[Edge, ...]:
    """removeConflictingTransitions: the earlier one wins, unless the later starts inside it."""
    kept: list[Edge] = []
    for edge, leaving in exits.items():
        conflicting = [other for other in kept if exits[other] & leaving]
        if all(other.source.inside & edge.source.bit for other in conflicting):
            kept = [other for other in kept if other not in conflicting] + [edge]
    return tuple(kept)
