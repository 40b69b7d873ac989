from tests.settings import *  # noqa: F403
from tests.settings import DATABASES, INSTALLED_APPS

INSTALLED_APPS = ["modeltranslation", *INSTALLED_APPS, "djmoney", "taggit", "tests.catalogue"]
DATABASES = {**DATABASES, "replica": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
MODELTRANSLATION_LANGUAGES = ("en", "de", "fr")
CURRENCIES = ("EUR", "NOK", "USD")
