"""A project that keeps each tenant in a schema of its own, with django-tenants."""

import pytest

pytestmark = pytest.mark.postgres

SETTINGS = """
import os
from datetime import timedelta
from testproject.settings import database
DATABASES = {"default": database(os.environ["TENANTS_URL"]) | {"ENGINE": "django_tenants.postgresql_backend"}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = ["django_tenants", "django.contrib.contenttypes", "django.contrib.auth", "customers"]
TENANT_APPS = ["motive_django"]
INSTALLED_APPS = SHARED_APPS + TENANT_APPS
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Customer", "customers.Domain"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "x"
MOTIVE = {"LEASE": timedelta(seconds=1)}
"""
MODELS = """
from django_tenants.models import DomainMixin, TenantMixin
class Customer(TenantMixin): ...
class Domain(DomainMixin): ...
"""
CHARTS = """
import time
import motive_django as motive
from django.db import connection
from motive_django.models import OutboxIntent
class Post(motive.Command): ...
class Posted(motive.Intent):
    text: str
class Note(motive.Context):
    text: str = ""
class Board(motive.Chart[Note]):
    name = "board"
    class Open(motive.State):
        editable = ["text"]
        transitions = [motive.on(Post).emit(lambda step: Posted(text=step.context.text))]
@motive.handler(Posted)
def announce(intent, delivery):
    leases = OutboxIntent.objects.filter(fence__isnull=False).values_list("due_at")
    first, deadline = leases.get(), time.monotonic() + 10
    while leases.get() == first and time.monotonic() < deadline:
        time.sleep(0.05)
    print(f"Delivered {intent.text} in {connection.schema_name}. Lease renewed: {leases.get() != first}.")
"""
SCRIPT = """
import django
django.setup()
from django.core.management import call_command
from django.db import connection
from django_tenants.utils import schema_context
from customers.charts import Board, Post
from customers.models import Customer
from motive_django import Actor, services

call_command("makemigrations", "customers", verbosity=0)
call_command("migrate_schemas", shared=True, verbosity=0)
ann, schemas, tokens = Actor("ann"), ["north", "south"], {}
for schema in schemas:
    Customer(schema_name=schema).save(verbosity=0)
    with schema_context(schema):
        services.autosave(Board, 1, actor=ann, context={"text": f"news of the {schema}"})
for schema in schemas * 10:
    with schema_context(schema):
        assert services.load(Board, 1, actor=ann).context.text == f"news of the {schema}"
for number, schema in enumerate(schemas * 15):
    with schema_context(schema):
        services.autosave(Board, 2, actor=ann, context={"text": f"{schema} {number}"}, token=tokens.get(schema))
        saved = services.load(Board, 2, actor=ann)
        assert saved.context.text == f"{schema} {number}"
        tokens[schema] = saved.token
with connection.cursor() as cursor:
    cursor.execute("SELECT count(*) FROM pg_prepared_statements WHERE generic_plans > 0 AND name NOT LIKE '%exists'")
    assert cursor.fetchone()[0] >= 3, "The read, the lock and the write were prepared."
for schema in schemas:
    with schema_context(schema):
        services.advance(Board, 1, Post(), actor=ann)
"""


def test_each_schema_has_its_own_instances_and_its_own_worker(processes, postgres, tmp_path):
    postgres.create_database("tenants")
    (tmp_path / "customers").mkdir()
    files = {"tenant_settings": SETTINGS, "customers/__init__": "", "customers/models": MODELS}
    for name, text in (files | {"customers/charts": CHARTS}).items():
        (tmp_path / f"{name}.py").write_text(text)
    processes.env |= {
        "DJANGO_SETTINGS_MODULE": "tenant_settings",
        "PYTHONPATH": str(tmp_path),
        "TENANTS_URL": postgres.database_url("tenants"),
    }
    processes.python("-c", SCRIPT).wait()

    assert "a worker serves one schema" in processes.python("-m", "django", "check").wait()
    output = processes.python("-m", "django", "tenant_command", "motive_worker", "--once", "--schema=north").wait()
    assert "Delivered news of the north in north. Lease renewed: True." in output
    assert "south" not in output
