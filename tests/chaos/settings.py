import os
from datetime import timedelta

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "motive_django", "tests.chaos"]
MIDDLEWARE = []
ROOT_URLCONF = "tests.chaos.urls"
DATABASES["default"] |= {"CONN_MAX_AGE": None, "ATOMIC_REQUESTS": True}
REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": []}
MOTIVE = {"PRINCIPAL": "tests.chaos.urls.principal", "LEASE": timedelta(seconds=1), "MAX_DRAFTS": 100_000}
MOTIVE["CONCURRENCY"] = int(os.environ.get("CHAOS_THREADS", "1"))
