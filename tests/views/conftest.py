from functools import partial

import pytest
from django.test import Client
from django.utils.translation import gettext

from motive_django.testing import PageClient
from tests.support import pages
from tests.support.chromium import log_in_as, window  # noqa: F401


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


@pytest.fixture
def browser(alice):
    client = Client(enforce_csrf_checks=True)
    client.force_login(alice)
    return client


@pytest.fixture
def serve(settings):
    return partial(pages.serve, settings)


@pytest.fixture
def start(serve, browser):
    """Serves a chart, and gives the first page of a new instance."""

    def start(chart, **options):
        serve(chart, **options)
        return PageClient(browser, "/").press(gettext("Start"))

    return start


@pytest.fixture
def begin_with(serve, browser):
    """As `start`, but it gives a `Tab`, which can forge a post."""

    def begin(chart, **options):
        serve(chart, **options)
        return pages.Tab(browser, "/").press()

    return begin
