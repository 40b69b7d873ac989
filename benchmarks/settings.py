"""The settings of every Django contender. The harness names its apps and servers in the environment."""

import os
from urllib.parse import urlsplit

_database = urlsplit(os.environ["BENCH_DATABASE"])

SECRET_KEY = "benchmarks"
ALLOWED_HOSTS = ["testserver"]
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", *os.environ["BENCH_APPS"].split()]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": _database.hostname,
        "PORT": _database.port,
        "USER": _database.username,
        "NAME": _database.path.lstrip("/"),
        "CONN_MAX_AGE": None,
    }
}
CELERY_BROKER_URL = os.environ.get("BENCH_BROKER")
REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": ["benchmarks.contenders.site.SignedIn"]}

# django-celery-outbox
CELERY_OUTBOX_APP = "benchmarks.contenders.fsm_stack.celery.app"
MONITORING_METRICS_ENABLED = False
