"""`PageClient`, which goes through a chart's pages as a person with no JavaScript would."""

import re
from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import urldefrag, urljoin

from motive_django.chart.definition import Event
from motive_django.chart.errors import MotiveError, suggest
from motive_django.testing import documents
from motive_django.testing.documents import Control, Element


class PageClient:
    """One tab of a browser. `client` is Django's test client, which holds the cookies."""

    url: str
    response: Any

    def __init__(self, client: Any, url: str) -> None:
        self.client = client
        self._show(url, client.get(url, follow=True))

    @property
    def text(self) -> str:
        """What a person can read, with one space for any gap."""
        return self._root.text

    @property
    def errors(self) -> dict[str, list[str]]:
        """The messages for each path. A refusal that names no field is under "__all__"."""
        problem = self._context.get("problem")
        return {} if not problem else dict(problem["errors"]) or {"__all__": [problem["detail"]]}

    @property
    def answers(self) -> dict[str, str]:
        """The text of each answer on a summary, by its path."""
        sections = self._context.get("summary", ())
        answers = (answer for section in sections for answer in section.answers.values())
        return {one.path: str(one.text) or ", ".join(file.name for file in one.files) for one in answers}

    def fill(self, by_path: Mapping[str, Any] | None = None, /, **by_name: Any) -> Self:
        """Type, choose or attach. A path may give a row of a formset by its place, as in "partners.0.name"."""
        for place, value in {**(by_path or {}), **by_name}.items():
            for control, own in self._share_out(place, value):
                if control.is_disabled:
                    raise MotiveError(f'"{place}" is disabled.')
                control.values = _values_for(control, own)
        return self

    def press(self, what: str | Event | type[Event]) -> Self:
        """Press the button of a command, or the button or link with this text."""
        wanted = what if isinstance(what, str) else what.stored_name
        element = self._pressable(wanted)
        if element.tag == "a":
            url = urljoin(self.url, element.attrs["href"])
            return self._show(url, self.client.get(urldefrag(url).url, follow=True))
        form = element.closest("form")
        if form is None or element.is_disabled:
            raise MotiveError(f'"{wanted}" is disabled. The page says: {self.text}')
        return self._submit(form, element)

    def _submit(self, form: Element, button: Element) -> Self:
        data = {one.name: one.values for one in self._controls if one.form is form and not one.is_disabled}
        data = {name: [_as_posted(value) for value in values] for name, values in data.items() if values}
        if name := button.attrs.get("name"):
            data[name] = [button.attrs.get("value", "")]
        url = urljoin(self.url, form.attrs.get("action", ""))
        if form.attrs.get("method", "get").lower() == "post":
            return self._show(url, self.client.post(url, data, follow=True))
        response = self.client.get(url, data, follow=True)
        return self._show(response.wsgi_request.get_full_path(), response)

    def _show(self, url: str, response: Any) -> Self:
        for location, _status in response.redirect_chain:
            url = urljoin(url, location)
        self.url, self.response = urldefrag(url).url, response
        self._context: Mapping[str, Any] = getattr(response, "context_data", None) or {}
        is_page = response.get("Content-Type", "").startswith("text/html") and not response.streaming
        self._root = documents.parse(response.text if is_page else "")
        self._controls = documents.controls_of(self._root)
        return self

    def _pressable(self, wanted: str) -> Element:
        elements = [one for one in self._root.find("button", "a") if not one.is_hidden]
        commands = {one.attrs.get("value"): one for one in elements if one.attrs.get("name") == "command"}
        buttons_first = sorted(elements, key=lambda one: one.tag != "button")
        by_text = {text: one for one in reversed(buttons_first) for text in (one.text, one.attrs.get("aria-label"))}
        if found := commands.get(wanted) or by_text.get(wanted):
            return found
        offered = ", ".join(f'"{text}"' for text in reversed(by_text) if text)
        raise MotiveError(
            f'The page has no button or link "{wanted}". It has {offered or "none"}. It says: {self.text}'
        )

    def _share_out(self, place: str, value: Any) -> list[tuple[Control, Any]]:
        """A field with several inputs, such as a date and a time, takes a list."""
        name = self._input_name(place)
        if not self._named(name) and isinstance(value, list | tuple):
            return [(self._control(f"{name}_{index}", place), own) for index, own in enumerate(value)]
        return [(self._control(name, place), value)]

    def _input_name(self, place: str) -> str:
        page, _dot, rest = place.partition(".")
        row, _dot, name = rest.partition(".")
        prefix = f"motive-{page}."
        ids = (fieldset.attrs.get("id", "") for fieldset in self._root.find("fieldset"))
        keys = [id.removeprefix(prefix) for id in ids if id.startswith(prefix)]
        if name and row not in keys and row.isdigit() and int(row) < len(keys):
            return f"{page}-{keys[int(row)]}-{name}"
        return place.replace(".", "-")

    def _named(self, name: str) -> list[Control]:
        """Those with this name after a prefix, or else with just this name."""
        controls = [one for one in self._controls if not one.name.startswith("initial-")]
        prefixed = [one for one in controls if one.name.endswith(f"-{name}")]
        return prefixed or [one for one in controls if one.name == name]

    def _control(self, name: str, place: str) -> Control:
        found = self._named(name)
        if len(found) > 1:
            paths = ", ".join(one.name.replace("-", ".") for one in found)
            raise MotiveError(f'Several inputs are named "{place}". Give the path of one: {paths}.')
        if not found:
            names = [one.name.rpartition("-")[2] for one in self._controls]
            raise MotiveError(f'The page has no input "{place}".{suggest(place, names)} It says: {self.text}')
        return found[0]


def _values_for(control: Control, value: Any) -> list[Any]:
    if control.kind == "checkbox" and isinstance(value, bool) and len(control.options) == 1:
        return list(control.options) if value else []
    items = list(value) if isinstance(value, list | tuple | set) else [] if value is None else [value]
    if control.kind == "file":
        return items
    texts = [str(getattr(item, "pk", item)) for item in items]
    return [_option(control, text) for text in texts] if control.options else texts or [""]


def _option(control: Control, text: str) -> str:
    """An option is given by its value or its label."""
    by_label = {label: value for value, label in control.options.items()}
    for value in (text, by_label.get(text), text.lower()):  # Django writes True as "true" in some lists
        if value in control.options:
            return value
    if len(control.options) <= 1 and control.kind.startswith("select"):
        return text  # its script would load the options
    raise MotiveError(f'"{control.name}" has no option "{text}". It has {", ".join(map(repr, control.options))}.')


def _as_posted(value: Any) -> Any:
    return re.sub(r"\r?\n", "\r\n", value) if isinstance(value, str) else value
