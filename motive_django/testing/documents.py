"""An HTML page as a browser without scripts reads it: its text, its inputs, and what can be pressed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any

WITHOUT_END_TAG = frozenset(
    {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "wbr"}
)
NOT_SHOWN = frozenset({"head", "script", "style", "template"})
INLINE = frozenset({"a", "b", "del", "em", "i", "ins", "q", "small", "span", "strong"})


@dataclass(eq=False)
class Element:
    tag: str
    attrs: dict[str, str]
    parent: "Element | None" = None
    children: list["Element | str"] = field(default_factory=list)

    def find(self, *tags: str) -> Iterator["Element"]:
        for child in self.children:
            if isinstance(child, Element) and child.tag not in NOT_SHOWN:
                if child.tag in tags:
                    yield child
                yield from child.find(*tags)

    def lineage(self) -> Iterator["Element"]:
        """Itself, and then each element around it."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def closest(self, tag: str) -> "Element | None":
        return next((element for element in self.lineage() if element.tag == tag), None)

    @property
    def text(self) -> str:
        return " ".join(self._text().split())

    def _text(self) -> str:
        if self.tag in NOT_SHOWN or "hidden" in self.attrs:
            return ""
        inner = "".join(child if isinstance(child, str) else child._text() for child in self.children)
        return inner if self.tag in INLINE else f" {inner} "

    @property
    def is_hidden(self) -> bool:
        return any("hidden" in element.attrs for element in self.lineage())

    @property
    def is_disabled(self) -> bool:
        """A disabled fieldset disables all that it holds, except its legend."""
        if "disabled" in self.attrs:
            return True
        fieldsets = (element for element in self.lineage() if element.tag == "fieldset")
        return not self.closest("legend") and any("disabled" in fieldset.attrs for fieldset in fieldsets)


class _Parser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.root = self.open = Element("", {})

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        element = Element(tag, {name: value or "" for name, value in attrs}, self.open)
        self.open.children.append(element)
        if tag not in WITHOUT_END_TAG:
            self.open = element

    def handle_endtag(self, tag: str) -> None:
        closed = self.open.closest(tag)
        if closed and closed.parent:
            self.open = closed.parent

    def handle_data(self, data: str) -> None:
        self.open.children.append(data)


def parse(html: str) -> Element:
    parser = _Parser()
    parser.feed(html)
    parser.close()
    return parser.root


@dataclass
class Control:
    """The inputs of one name in one form."""

    name: str
    form: Element | None
    kind: str  # the type of an input, or "select", "select-multiple" or "textarea"
    is_disabled: bool
    values: list[Any] = field(default_factory=list)  # what it posts
    options: dict[str, str] = field(default_factory=dict)  # the label of each value that can be chosen


def controls_of(root: Element) -> list[Control]:
    labels = {label.attrs.get("for"): label.text for label in root.find("label")}
    found: dict[tuple[str, Element | None], Control] = {}
    for element in root.find("input", "select", "textarea"):
        if name := element.attrs.get("name"):
            form = element.closest("form")
            control = found.setdefault((name, form), Control(name, form, _kind(element), element.is_disabled))
            control.values += _values(element)
            control.options |= _options(element, labels.get(element.attrs.get("id", ""), ""))
    return list(found.values())


def _kind(element: Element) -> str:
    if element.tag == "input":
        return element.attrs.get("type", "text")
    return "select-multiple" if "multiple" in element.attrs else element.tag


def _options(element: Element, label: str) -> dict[str, str]:
    if _kind(element) in ("checkbox", "radio"):
        return {element.attrs.get("value", "on"): label}
    return {option.attrs.get("value", option.text): option.text for option in element.find("option")}


def _values(element: Element) -> list[str]:
    kind = _kind(element)
    if kind in ("checkbox", "radio"):
        return [element.attrs.get("value", "on")] if "checked" in element.attrs else []
    if kind == "textarea":
        return ["".join(map(str, element.children)).removeprefix("\n")]
    if element.tag == "select":
        options = list(element.find("option"))
        chosen = [option for option in options if "selected" in option.attrs]
        first = options[:1] if kind == "select" else []
        return [option.attrs.get("value", option.text) for option in chosen or first]
    return [] if kind == "file" else [element.attrs.get("value", "")]
