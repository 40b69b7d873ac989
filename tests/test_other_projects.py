"""Projects that are set up otherwise than the test site."""

from importlib.util import find_spec
from textwrap import dedent

import pytest

from tests.conftest import need

SETTINGS = """
from tests.settings import DATABASES
DATABASES = {"engine": DATABASES["default"], "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "motive_django", "members"]
AUTH_USER_MODEL = "members.Member"
CELERY_TASK_ALWAYS_EAGER = True
class Router:
    def db_for_write(self, model, **hints):
        return "engine" if model._meta.app_label == "motive_django" else None
DATABASE_ROUTERS = [Router()]
"""
MODELS = """
import uuid
from django.contrib.auth.base_user import AbstractBaseUser
from django.db import models
class Member(AbstractBaseUser):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    USERNAME_FIELD = "id"
"""
CHARTS = """
import motive_django as motive
class Greet(motive.Command): ...
class Greeted(motive.Intent): ...
class Door(motive.Chart):
    name = "door"
    class Open(motive.State):
        transitions = [motive.on(Greet).emit(lambda step: Greeted())]
greeted = []
motive.handler(Greeted, ordered=True)(lambda intent, delivery: greeted.append(delivery.owner.user))
"""
SCRIPT = """
from django.core.management import call_command
from django.db import connection, transaction
from members.charts import Door, Greet, greeted
from members.models import Member
from motive_django import services
from motive_django.testing import drain

call_command("check")
with connection.schema_editor() as editor:
    editor.create_model(Member)
member, other = Member.objects.create(), Member.objects.create()
services.start(Door, member.pk, actor=member)
with transaction.atomic(using="engine"):
    services.advance(Door, member.pk, Greet(), actor=member)
    transaction.set_rollback(True, using="engine")
with transaction.atomic():
    with transaction.atomic(using="engine"):
        services.advance(Door, member.pk, Greet(), actor=member, request_id="r")
        assert greeted == []
    assert greeted == [member]
assert services.advance(Door, member.pk, Greet(), actor=member, request_id="r").replayed
assert [entry.actor.user for entry in services.history(Door, member.pk, actor=member)] == [member] * 2
assert [services.instances(Door, actor=actor).count() for actor in (member, other)] == [1, 0]
assert (drain(), services.status(Door, member.pk, actor=member)) == (0, "running")
"""
TYPED = """
from datetime import timedelta
from decimal import Decimal
from typing import assert_type

import motive_django as motive
from motive_django import SYSTEM, on, services

class Next(motive.Command): ...
class Pay(motive.Command): ...
class Shipped(motive.Event):
    name = "order.shipped"
    tracking: str
class ReceiptRequested(motive.Intent):
    total: Decimal

class Basket(motive.Context):
    items: list[str] = []
    total: Decimal = Decimal(0)
    receipt: str | None = None

@motive.effect(idempotent_for=timedelta(hours=24))
def charge(call: motive.Call[Basket, Pay]) -> str:
    return f"{call.context.total} {call.key}"

def is_tracked(step: motive.Step[Basket, Shipped]) -> bool:
    return bool(step.event.tracking and step.context.items)

def is_paid(basket: Basket) -> str | None:
    return None if basket.receipt else "It is not paid."

class Checkout(motive.Chart[Basket]):
    name = "checkout"
    version = 1

    class Cart(motive.State):
        editable = ["items"]
        transitions = [on(Next, "Review").when(lambda step: step.context.items, because="The cart is empty.")
                                         .assign(lambda step: {"total": len(step.context.items)})]

    class Review(motive.State):
        transitions = [on(Pay, "Paid").effect(charge)
                                      .assign(lambda step: {"receipt": step.receipt})
                                      .emit(lambda step: ReceiptRequested(total=step.context.total)),
                       motive.after(timedelta(days=1), "Cart")]

    class Paid(motive.State):
        committed = True
        invariants = [is_paid]
        entry = [motive.assign(lambda step: {"items": []})]
        transitions = [on(Shipped, "Closed").when(is_tracked), on(Next).when(lambda step: step.is_in("Paid"))]

    class Closed(motive.Final): ...

@motive.handler(ReceiptRequested)
def mail_receipt(intent: ReceiptRequested, delivery: motive.Delivery) -> None: ...

assert_type(services.load(Checkout, 1, actor=SYSTEM).context, Basket)
assert_type(services.advance(Checkout, 1, Next(), actor=SYSTEM).context, Basket)
assert_type(motive.fold(Checkout, motive.begin(Checkout).snapshot, Next()).snapshot.context, Basket)

async def twin() -> None:
    assert_type((await services.aload(Checkout, 1, actor=SYSTEM)).context, Basket)

# Under --strict an unused ignore is an error, so each of these mistakes must be caught.
on(Next).when(is_tracked)  # type: ignore[arg-type]
on(Next).when(lambda step: step.event.tracking)  # type: ignore[attr-defined]
services.advance(Checkout, 1, Next, actor=SYSTEM)  # type: ignore[arg-type]
"""


def test_another_alias_a_uuid_user_and_eager_mode_work_together(processes, tmp_path):
    (tmp_path / "members").mkdir()
    for name, text in {"__init__": "", "settings": SETTINGS, "models": MODELS, "charts": CHARTS}.items():
        (tmp_path / "members" / f"{name}.py").write_text(dedent(text))
    processes.script(SCRIPT, DJANGO_SETTINGS_MODULE="members.settings", PYTHONPATH=str(tmp_path)).wait()


@pytest.mark.once
@pytest.mark.timeout(600)
def test_a_users_chart_passes_strict_mypy(processes, tmp_path):
    need(find_spec("mypy"), "mypy")
    (tmp_path / "shop.py").write_text(TYPED)
    options = ("--strict", "--config-file=", "--follow-imports=silent", "--cache-dir=.mypy_cache/user")
    processes.python("-m", "mypy", *options, str(tmp_path / "shop.py")).wait(timeout=500)
