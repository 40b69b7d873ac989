"""For the site when a real server runs it."""

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "tests.browser"]
ROOT_URLCONF = "tests.browser.site"
