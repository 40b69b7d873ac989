"""Serves a wizard to real browsers, in Django's own look or in Bootstrap's, with third-party widgets."""

import re

from django.urls import clear_url_caches, include, path
from playwright.sync_api import expect

import motive_django as motive
from motive_django import SYSTEM, on, services
from motive_django.forms import Wizard
from tests.browser.test_package import TOOLS
from tests.conftest import need
from tests.support import pages
from tests.support.servers import wait_until
from tests.test_docs import ROOT

URL = "/1/"
BASE = """{% load static %}<!doctype html><html lang="en"><head>
    <meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
    <title>{% block title %}{% endblock %}</title>
    <script src="{% static 'admin/js/vendor/jquery/jquery.js' %}"></script>
    STYLES</head><body><main class="container py-3">{% block content %}{% endblock %}</main></body></html>"""
BOOTSTRAP = """<link rel="stylesheet" href="{% static 'bootstrap/css/bootstrap.min.css' %}">"""
TEMPLATE_IN_DOCS = re.compile(r"```html\n\{# templates/motive_django/(\S+) #\}\n(.*?)```", re.DOTALL)


class Site:
    def __init__(self, settings, folder, person, owner, colleague):
        self.settings, self.person, self.owner, self.colleague = settings, person, owner, colleague
        self.templates = folder / "templates" / "motive_django"
        self.templates.mkdir(parents=True)
        (self.templates / "base.html").write_text(BASE.replace("STYLES", ""))
        settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [self.templates.parent]}]
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "django_select2", "tinymce"]

    def use_bootstrap(self):
        """With the templates that the docs show."""
        need((TOOLS / "bootstrap").exists(), "Bootstrap (npm install)")
        self.settings.INSTALLED_APPS = [*self.settings.INSTALLED_APPS, "crispy_forms", "crispy_bootstrap5"]
        self.settings.CRISPY_TEMPLATE_PACK = "bootstrap5"
        self.settings.STATICFILES_DIRS = [("bootstrap", TOOLS / "bootstrap" / "dist")]
        templates = dict(TEMPLATE_IN_DOCS.findall((ROOT / "docs" / "serving" / "pages.md").read_text()))
        assert templates.keys() == {"form.html", "button.html"}
        for name, text in (templates | {"base.html": BASE.replace("STYLES", BOOTSTRAP)}).items():
            (self.templates / name).write_text(text)

    def serve(self, screens, context=None, **options):
        """Start a draft of a wizard, which the owner and the colleague may both edit."""

        class Shared(motive.Chart):
            name = "shared"
            shared = True
            Drafting = type("Drafting", (Wizard,), {"pages": screens, "submit": [on(pages.Submit, "Done")]})

            def editors(step):
                return motive.Role("clerk")

            class Done(motive.Final): ...

        self.chart = Shared
        pages.serve(self.settings, Shared, **options)
        pages.urlpatterns.insert(0, path("select2/", include("django_select2.urls")))
        clear_url_caches()
        services.start(Shared, 1, actor=SYSTEM, owner=self.owner, context=context or {})

    def open(self, user=None):
        return shows(self.person(user or self.owner).open(URL), "saved")

    @property
    def snapshot(self):
        return services.load(self.chart, 1, actor=SYSTEM)

    def stored(self, field):
        return getattr(self.snapshot.context, field)

    def comes_to_hold(self, page, field, value):
        """The page is asked too, since Playwright serves its routes only during a call."""
        wait_until(lambda: page.evaluate("0") or self.stored(field) == value, 30, f"{field} to be {value}")

    def colleague_saves(self, field, **values):
        self.colleague_replaces(field, self.stored(field) | values)

    def colleague_replaces(self, field, value):
        services.autosave(self.chart, 1, actor=self.colleague, context={field: value}, token=self.snapshot.token)


def status(page):
    return page.locator("[data-motive-status]")


def shows(page, name):
    expect(status(page)).to_have_attribute("data-motive-status", name)
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def is_at(page, heading):
    expect(page.get_by_role("heading", level=1)).to_have_text(heading)


def press_and_load(page, name):
    with page.expect_navigation():
        button(page, name).click()


def pick(page, name, option, *, search=""):
    """Choose an option of Select2 as a person does."""
    page.locator(f"[name$='{name}'] + .select2").last.click()
    page.keyboard.type(search)
    page.locator(".select2-results").get_by_text(option, exact=True).click()


def editor(page, index=0):
    """What a person types into in TinyMCE."""
    page.wait_for_function("(index) => tinymce.get(index)?.initialized", arg=index)
    return page.frame_locator(".tox iframe >> nth=" + str(index)).locator("body")
