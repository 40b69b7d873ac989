"""A browser with no JavaScript, and a site that serves whichever chart a test gives it."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from html.parser import HTMLParser
from urllib.parse import urljoin

from django.contrib.auth.views import LoginView
from django.urls import clear_url_caches, include, path
from django.utils import timezone, translation
from rest_framework.routers import SimpleRouter

import motive_django as motive
from motive_django import on
from motive_django.api.attachments import FilesViewSet
from motive_django.forms import Wizard
from motive_django.views import ChartListView, ChartView, InboxView

urlpatterns = []
ENGLISH = ("en-us", "UTC")
locale = [ENGLISH]  # in which that site answers


class Submit(motive.Command): ...


def wizard(pages, transition=None, files=None, **options):
    """A chart of one Wizard. Its context has a dict for each page's `field` and `into`, and these `files`."""
    defaults = {page.field: {} for page in pages.values()} | {p.into: None for p in pages.values() if p.into}
    kinds = dict.fromkeys(defaults, dict | list | None) | dict.fromkeys(files or {}, motive.Files)
    context = type("Answers", (motive.Context,), {"__annotations__": kinds, **defaults, **(files or {})})

    class Filled(motive.Chart[context]):
        name = "filled"
        Drafting = type("Drafting", (Wizard,), {"pages": pages, "submit": [transition or on(Submit, "Done")]})

        class Done(motive.Final): ...

    for name, value in options.items():
        setattr(Filled, name, value)
    return Filled


@contextmanager
def speaking(language, zone="UTC"):
    locale.append((language, zone))
    try:
        with translation.override(language), timezone.override(zone):
            yield
    finally:
        locale.pop()


def in_locale(view):
    @wraps(view)
    def answer(request, **kwargs):
        with translation.override(locale[-1][0]), timezone.override(locale[-1][1]):
            response = view(request, **kwargs)
            return response.render() if hasattr(response, "render") else response

    return answer


def serve(settings, chart, **options):
    """The list is at /, an instance at /ID/, and the API at /api/."""
    router = SimpleRouter()
    router.register("api", FilesViewSet.for_chart(chart), basename="api")
    for route in router.urls:
        route.callback = in_locale(route.callback)
    urlpatterns[:] = [
        path("", include(router.urls)),
        path("", ChartListView.as_view(chart=chart)),
        path("inbox/", InboxView.as_view(chart=chart)),
        path("accounts/login/", LoginView.as_view(), name="login"),
        path("accounts/logout/", LoginView.as_view(), name="logout"),
        path("<id>/", in_locale(ChartView.as_view(chart=chart, **{"api": "api-detail"} | options))),
    ]
    settings.ROOT_URLCONF = __name__
    clear_url_caches()


@dataclass
class Control:
    form: int
    name: str
    type: str
    values: list  # what it posts
    options: list = field(default_factory=list)  # what it could post, if that is not any text
    disabled: bool = False


class Html(HTMLParser):
    """The controls, buttons, links and text of a page."""

    def __init__(self, html):
        super().__init__()
        self.html, self.controls, self.buttons, self.links, self.pieces, self.answers = html, [], [], [], [], []
        self.form, self.main, self.within, self.in_template = 0, None, None, False
        self.fieldsets = []  # whether each of those that are open is disabled
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.in_template |= tag == "template"
        if self.in_template:
            return
        if tag == "fieldset":
            self.fieldsets.append("disabled" in attrs)
        name, kind, disabled = attrs.get("name", ""), attrs.get("type", "text"), "disabled" in attrs
        disabled |= any(self.fieldsets)
        if tag == "form":
            self.form += 1
            self.main = self.form if "data-motive" in attrs else self.main
        elif tag == "a":
            self.links.append(attrs["href"])
        elif tag == "button":
            is_usable = not any(self.fieldsets) or name == "show"  # which stands in the legend
            self.buttons += [attrs | {"form": self.form}] * is_usable
        elif tag == "input" and kind in ("checkbox", "radio"):
            if not (self.controls and (self.controls[-1].name, self.controls[-1].type) == (name, kind)):
                self.controls.append(Control(self.form, name, kind, [], [], disabled))
            self.controls[-1].options.append(attrs.get("value", "on"))
            self.controls[-1].values += [attrs.get("value", "on")] * ("checked" in attrs)
        elif tag == "input":
            self.controls.append(
                Control(self.form, name, kind, [attrs.get("value", "")] * (kind != "file"), [], disabled)
            )
        elif tag in ("select", "textarea"):
            self.controls.append(Control(self.form, name, "multiple" if "multiple" in attrs else tag, [], [], disabled))
        elif tag == "option":
            self.controls[-1].options.append(attrs["value"])
            self.controls[-1].values += [attrs["value"]] * ("selected" in attrs)
        elif tag == "dd":
            self.answers.append("")
        elif tag == "br":
            self.handle_data("\n")
        self.within = tag if tag in ("textarea", "script", "style", "dd") else self.within

    def handle_endtag(self, tag):
        if tag == "fieldset" and not self.in_template:
            self.fieldsets.pop()
        if tag == "select" and not self.in_template and self.controls[-1].type == "select":
            self.controls[-1].values = self.controls[-1].values or self.controls[-1].options[:1]
        self.in_template &= tag != "template"
        self.within = None if tag == self.within else self.within

    def handle_data(self, data):
        if self.within == "textarea":
            self.controls[-1].values = [data.removeprefix("\n").replace("\n", "\r\n")]
        elif self.within not in ("script", "style") and not self.in_template:
            self.pieces.append(data)
        if self.within == "dd":
            self.answers[-1] += data

    def posted_by(self, form):
        found = {}
        for control in self.controls:
            if control.form == form and control.values and not control.disabled:
                found.setdefault(control.name, []).extend(control.values)
        return found

    @property
    def values(self):
        return self.posted_by(self.main or self.form)

    @property
    def heading(self):
        return self.html.partition("<h1>")[2].partition("</h1>")[0]

    def rows(self, field):
        """The keys of a formset's rows."""
        names = (control.name.split("-") for control in self.controls if control.name.startswith(f"{field}-"))
        return list(dict.fromkeys(name[1] for name in names))


class Tab(Html):
    """A page as it was loaded. `press` posts its form as a browser would, however old the page is by then."""

    def __init__(self, client, url, response=None):
        response = response or client.get(url, follow=True)
        for location, _ in getattr(response, "redirect_chain", ()):
            url = urljoin(url, location).partition("#")[0]
        self.client, self.url, self.status, self.headers = client, url, response.status_code, response.headers
        super().__init__(response.text)

    def press(self, command=None, field="", extra=None, **typed):
        form = next((b["form"] for b in self.buttons if command and b.get("value") == command), self.main or self.form)
        data = self.posted_by(form) | {f"{field}-{name}": value for name, value in typed.items()} | (extra or {})
        data |= {"command": command} if command else {}
        return Tab(self.client, self.url, self.client.post(self.url, data, follow=True))

    def click(self, name, field="", index=0, **typed):
        """Press the button with this `name`."""
        button = [button for button in self.buttons if button.get("name") == name][index]
        return self.press(None, field, {name: button.get("value", "")}, **typed)

    def open(self, link=""):
        return Tab(self.client, urljoin(self.url, link))
