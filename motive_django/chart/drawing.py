"""A chart as Mermaid, DOT or SVG. Only the chart's own names are drawn, never an instance's data."""

import re
from collections.abc import Collection, Iterable, Iterator
from datetime import timedelta
from functools import lru_cache
from threading import Lock

from motive_django.chart.compiler import Edge, Machine, Node
from motive_django.chart.definition import name_of
from motive_django.chart.definition.transitions import Action
from motive_django.chart.errors import MotiveError

ANYWHERE = "any state"  # the source of the chart's own transitions
MERMAID_WORDS = {"as", "class", "classdef", "click", "default", "direction", "end", "note", "scale", "state", "style"}
FONT = 'fontname="Helvetica,Arial,sans-serif"'

_graphviz = Lock()  # Graphviz keeps global state


def mermaid(machine: Machine) -> str:
    lines = ["stateDiagram-v2", *_mermaid_inside(machine.root, "    ")]
    if machine.root.edges or _duties(machine.root):
        lines.append(f'    state "{ANYWHERE}" as {_mermaid_id(machine.root)}')
        lines += _mermaid_note(machine.root, "    ")
    for edge in machine.edges:
        for target in edge.targets or (edge.source,):
            lines.append(f"    {_mermaid_id(edge.source)} --> {_mermaid_id(target)}: {_mermaid_text(_label(edge))}")
    return "\n".join(lines) + "\n"


def dot(machine: Machine, active: Collection[str] = ()) -> str:
    """`active` names leaves, which are highlighted with their ancestors. Unknown names are ignored."""
    leaves = [machine.nodes[name] for name in active if name and name in machine.nodes]
    highlighted = {node for leaf in leaves for node in (leaf, *leaf.ancestors)}
    lines = [
        "digraph chart {",
        f"  graph [compound=true, bgcolor=transparent, ranksep=0.3, nodesep=0.35, fontsize=12, labeljust=l, {FONT}]",
        f'  node [shape=box, style="rounded,filled", fillcolor=white, height=0.35, fontsize=12, {FONT}]',
        f"  edge [arrowsize=0.7, fontsize=10, {FONT}]",
        *_dot_inside(machine.root, highlighted, "  "),
    ]
    if machine.root.edges or _duties(machine.root):
        label = _quoted(ANYWHERE, *_duties(machine.root), *_loop_labels(machine.root))
        lines.append(f'  anywhere [style="rounded,dashed", label={label}]')
    for edge in machine.edges:
        if not _is_loop(edge):
            lines += [f"  {_arrow(edge.source, target, _label(edge))}" for target in edge.targets]
    return "\n".join([*lines, "}"]) + "\n"


def svg(machine: Machine, active: Collection[str] = ()) -> str:
    try:
        return _render(dot(machine, active))
    except ImportError as error:
        raise MotiveError('Drawing needs Graphviz. Install it with: pip install "motive-django[graph]"') from error


@lru_cache(128)
def _render(source: str) -> str:
    from pygraphviz import AGraph

    with _graphviz:
        document: str = AGraph(string=source).draw(format="svg", prog="dot").decode()
    return document[document.index("<svg") :]


def _label(edge: Edge) -> str:
    if edge.delay is not None:
        text = f"after {_delay(edge.delay)}"
    elif isinstance(edge.trigger, Node):
        text = f"done {edge.trigger.name}"
    else:
        text = edge.trigger.stored_name if edge.trigger else "always"
    if guards := [name_of(condition.fn).replace("<lambda>", "if") for condition in edge.conditions]:
        text += f" [{', '.join(guards)}]"
    work = _tells(edge.actions)
    if effect := edge.effect:
        work.insert(0, name_of(effect.fn) + (f" (or {effect.failed.stored_name})" if effect.failed else ""))
    return f"{text} / {', '.join(work)}" if work else text


def _tells(actions: Iterable[Action]) -> list[str]:
    """Only running the function would show its event, so a tell is drawn with the function's name."""
    return [f"tell {name_of(action.fn)}".removesuffix(" <lambda>") for action in actions if action.kind == "tell"]


def _duties(node: Node) -> list[str]:
    """What a state does beside its transitions."""
    return [
        *(f"entry / {tell}" for tell in _tells(node.entry)),
        *(f"do / {name}" for name in node.labels("activity")),
        *(f"spawn / {chart}" for chart in node.labels("children")),
        *(f"defer / {event.stored_name}" for event in node.declared.defer),
        *(f"exit / {tell}" for tell in _tells(node.exit)),
    ]


def _delay(delay: object) -> str:
    if not isinstance(delay, timedelta):
        return name_of(delay).replace("<lambda>", "a delay")
    seconds = delay.total_seconds()
    size, unit = next((u for u in ((86400, "d"), (3600, "h"), (60, "min")) if not seconds % u[0]), (1, "s"))
    return f"{seconds / size:g} {unit}"


def _title(node: Node) -> str:
    return f"{node.name} (H{'*' if node.declared.deep else ''})" if node.kind == "history" else node.name


def _mermaid_inside(node: Node, pad: str) -> Iterator[str]:
    for index, child in enumerate([*node.children, *node.histories]):
        id = _mermaid_id(child)
        if node.kind == "parallel" and 0 < index < len(node.children):
            yield f"{pad}--"
        declaration = f'{pad}state "{_mermaid_text(_title(child))}" as {id}'
        if child.children:
            yield from (f"{declaration} {{", *_mermaid_inside(child, pad + "    "), f"{pad}}}")
        else:
            yield declaration
        yield from _mermaid_note(child, pad)
        if child.kind == "final":
            yield f"{pad}{id} --> [*]"
    if node.kind == "compound":
        yield from (f"{pad}[*] --> {_mermaid_id(first)}" for first in node.initial)


def _mermaid_note(node: Node, pad: str) -> Iterator[str]:
    if duties := _duties(node):
        yield f"{pad}note right of {_mermaid_id(node)}: {'<br>'.join(map(_mermaid_text, duties))}"


def _mermaid_id(node: Node) -> str:
    plain = re.fullmatch(r"[A-Za-z][A-Za-z0-9]*", node.name) and node.name.lower() not in MERMAID_WORDS
    return node.name if plain else f"s_{node.bit.bit_length()}"


def _mermaid_text(text: str) -> str:
    return re.sub(r"[^\w \[\]()/,.*-]", lambda found: f"#{ord(found[0])};", text)


def _dot_inside(node: Node, highlighted: set[Node], pad: str) -> Iterator[str]:
    # Graphviz has no edges between clusters, so they end at this point and are clipped at the border.
    point = "style=invis" if node.kind == "parallel" else "fillcolor=black"
    yield f"{pad}{_id(node)} [shape=point, width=0.1, {point}]"
    for child in [*node.children, *node.histories]:
        label = _quoted(_title(child), *_duties(child), *_loop_labels(child))
        looks = f'label={label}, class="{child.kind}{" active" if child in highlighted else ""}"'
        if child.children:
            style = "rounded,dashed" if node.kind == "parallel" else "rounded"
            yield f"{pad}subgraph cluster_{_id(child)} {{"
            yield f'{pad}  graph [{looks}, style="{style}", penwidth={2 if child in highlighted else 1}]'
            yield from _dot_inside(child, highlighted, pad + "  ")
            yield f"{pad}}}"
        else:
            shape = {"final": ", peripheries=2", "history": ", shape=ellipse"}.get(child.kind, "")
            yield f"{pad}{_id(child)} [{looks}{shape}{', fillcolor=gold' if child in highlighted else ''}]"
    if node.kind == "parallel":
        yield from (f"{pad}{_id(node)} -> {_id(region)} [style=invis]" for region in node.children)
    for first in node.initial if node.kind == "compound" else ():
        yield f"{pad}{_id(node)} -> {_id(first)} [{_clip('lhead', first, node)}]"


def _arrow(source: Node, target: Node, label: str) -> str:
    tail, clipped = (_id(source), _clip("ltail", source, target)) if source.ancestors else ("anywhere", "")
    return f"{tail} -> {_id(target)} [{clipped}{_clip('lhead', target, source)}label={_quoted(f' {label} ')}]"


def _clip(end: str, node: Node, other: Node) -> str:
    # An edge into or out of a cluster needs a second rank, or the border leaves nothing of it.
    return f"{end}=cluster_{_id(node)}, minlen=2, " if node.children and not node.holds(other) else ""


def _is_loop(edge: Edge) -> bool:
    """Whether it is written inside its state: it has no target, or leads from a cluster to itself."""
    return not edge.targets or (edge.targets == (edge.source,) and bool(edge.source.children))


def _loop_labels(node: Node) -> list[str]:
    return [f"on {_label(edge)}" for edge in node.edges if _is_loop(edge)]


def _id(node: Node) -> str:
    return f"s{node.bit.bit_length()}"


def _quoted(*lines: str) -> str:
    # Graphviz reads entities in a label, and escapes after a backslash.
    escaped = (line.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'
