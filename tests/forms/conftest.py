import pytest

import motive_django as motive
from motive_django import on
from motive_django.forms import Wizard
from motive_django.testing import PageClient
from tests.support.pages import Submit, serve
from tests.views.conftest import browser, media  # noqa: F401


def chart_of(pages, transition=None, context=motive.Context):
    class Filled(motive.Chart[context]):
        name = "filled"
        Drafting = type("Drafting", (Wizard,), {"pages": pages, "submit": [transition or on(Submit, "Done")]})

        class Done(motive.Final): ...

    return Filled


@pytest.fixture
def visit(settings, browser):  # noqa: F811
    """Serves a chart, and opens the instance 1."""

    def visit(chart, **options):
        serve(settings, chart, **options)
        return PageClient(browser, "/1/")

    return visit


@pytest.fixture
def begin(visit, alice):
    def begin(chart, **options):
        motive.services.start(chart, 1, actor=alice)
        return visit(chart, **options)

    return begin
