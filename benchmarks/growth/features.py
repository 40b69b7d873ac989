"""Each feature sets up a job of some size, and gives the call to time."""

import io
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection
from django.test import Client, override_settings
from django.urls import include, path
from rest_framework.routers import SimpleRouter

import motive_django as motive
from benchmarks.contenders.site import user
from benchmarks.growth import charts
from benchmarks.growth.charts import Bill, Broadcast, Comment, Note, Ticket
from benchmarks.jobs import expect
from motive_django import SYSTEM, services
from motive_django.api import ChartViewSet
from motive_django.models import DiaryEntry, Instance
from motive_django.testing import drain, seed, travel

FEATURES: list[tuple[str, str, int, Callable]] = []
client = Client()


def feature(name: str, unit: str, size: int):
    return lambda setup: FEATURES.append((name, unit, size, setup)) or setup


def http(method: str, url: str, **body):
    sent = {"data": body, "content_type": "application/json"} if body else {}
    answer = getattr(client, method)(url if "://" in url else f"/tickets/{url}", **sent)
    expect(answer.status_code < 300, True)
    return answer.json()


def command(*arguments):
    with redirect_stderr(io.StringIO()):
        call_command(*arguments, stdout=io.StringIO())


def times(count: int, call: Callable, *arguments, **options) -> Callable:
    return lambda: [call(*arguments, **options) for _ in range(count)]


def later(days: int, call: Callable) -> Callable:
    return travel(timedelta(days=days))(call)


def ticket(lines: int = 5) -> str:
    return services.start(Ticket, actor=user(), context={"lines": [{"title": f"Item {n}"} for n in range(lines)]}).id


def commented(count: int, chart=Ticket) -> str:
    id = services.start(chart, actor=user()).id
    times(count, services.advance, chart, id, Comment(), actor=user())()
    return id


def among(size: int, call: Callable) -> Callable:
    times(size, ticket)()
    return times(100, call)


def work() -> None:
    command("motive_worker", "--once")


feature("start, Python", "starts", 100)(lambda size: times(size, ticket))
feature("start, HTTP", "starts", 100)(lambda size: times(size, http, "post", "", context={}))
feature("load 100 times, Python", "items", 100)(lambda n: times(100, services.load, Ticket, ticket(n), actor=user()))
feature("load 100 times, HTTP", "items", 100)(lambda size: times(100, http, "get", f"{ticket(size)}/"))
feature("100 first pages, Python", "instances", 300)(
    lambda size: among(size, lambda: list(services.instances(Ticket, actor=user(), state="Open")[:25]))
)
feature("100 first pages, HTTP", "instances", 300)(lambda size: among(size, partial(http, "get", "?state=Open")))
feature("100 inboxes, Python", "assignments", 300)(lambda n: among(n, lambda: list(services.inbox(user())[:25])))
feature("100 inboxes, HTTP", "assignments", 300)(lambda size: among(size, partial(http, "get", "?waiting")))
feature("history, Python", "steps", 500)(lambda n: times(1, services.history, Ticket, commented(n), actor=user()))
feature("send, Python", "sends", 100)(lambda size: times(size, services.send, Ticket, ticket(), Bill(), actor=user()))
feature("send, HTTP", "sends", 100)(lambda size: times(size, http, "post", f"{ticket()}/send/", event="Bill"))
feature("enqueue, Python", "events", 300)(
    lambda n: times(n, services.enqueue, Ticket, ticket(), Comment(), actor=user())
)


@feature("history, HTTP", "steps", 500)
def history_pages(size):
    first = f"{commented(size)}/history/"

    def read():
        url = first
        while url:
            url = http("get", url)["next"]

    return read


@feature("autosave 100 times, HTTP", "items", 100)
def autosaves(size):
    id = ticket(size)

    def save():
        draft = http("get", f"{id}/")
        for number in range(100):
            base = draft["context"]["lines"]
            lines = [{**base[0], "title": str(number)}, *base[1:]]
            draft = http("patch", f"{id}/", context={"lines": lines}, base={"lines": base})

    return save


@feature("one mailbox, worker", "events", 300)
def mailbox(size):
    times(size, services.enqueue, Ticket, ticket(), Comment(), actor=user())()
    return lambda: (work(), expect(DiaryEntry.objects.count(), size + 1))


@feature("timers, worker", "timers", 300)
def timers(size):
    times(size, ticket)()
    return later(4, lambda: (work(), expect(Instance.objects.filter(done=True).count(), size)))


@feature("ordered intents of one instance, worker", "intents", 10_000)
def ordered(size):
    id = ticket()
    charts.notices.clear()
    services.advance(Ticket, id, Broadcast(count=size), actor=user())
    return lambda: (work(), expect(charts.notices == list(range(size)), True))


@feature("scanner pass", "waiting instances", 300)
def scan(size):
    times(size, ticket)()
    return drain


@feature("prune, scanner", "steps", 500)
def prune(size):
    commented(size, Note)
    return lambda: (drain(), expect(DiaryEntry.objects.count(), 3))


@feature("expire, scanner", "drafts", 300)
def expire(size):
    times(size, services.start, Note, actor=SYSTEM)()
    return later(31, lambda: (drain(), expect(Instance.objects.count(), 0)))


def outdated(name: str, size: int) -> Callable:
    times(size, seed, Note, actor=SYSTEM, version=1)()
    return partial(command, name)


feature("motive_check", "instances", 300)(partial(outdated, "motive_check"))
feature("motive_upgrade", "instances", 300)(partial(outdated, "motive_upgrade"))


@feature("motive_export", "instances", 300)
def export(size):
    times(size, commented, 3)()
    return partial(command, "motive_export", "-o", settings.EXPORT)


@feature("motive_import", "instances", 300)
def restore(size):
    export(size)()
    empty()
    return lambda: (command("motive_import", settings.EXPORT), expect(Instance.objects.count(), size))


@feature("motive_adopt", "rows", 300)
def adopt(size):
    User.objects.filter(pk=user().pk).update(last_name="Trial")
    User.objects.bulk_create(User(username=f"account-{n}", last_name="Trial") for n in range(size - 1))
    return lambda: (command("motive_adopt", "account"), expect(Instance.objects.count(), size))


feature("compile a chart", "states", 50)(lambda size: partial(motive.begin, charts.ring(size)))


@feature("1,000 steps of a chart, Python", "states", 50)
def wide(size):
    chart = charts.ring(size)
    return times(1000, services.advance, chart, services.start(chart, actor=SYSTEM).id, Comment(), actor=SYSTEM)


def empty() -> None:
    tables = [name for name in connection.introspection.table_names() if name.startswith("motive_django")]
    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {', '.join(tables)}")
    User.objects.exclude(pk=user().pk).delete()


def seconds(setup: Callable, size: int) -> float:
    empty()
    call = setup(size)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def run(only: list[str], scale: float) -> None:
    command("migrate")
    router = SimpleRouter()
    router.register("tickets", ChartViewSet.for_chart(Ticket), basename="tickets")
    settings.ROOT_URLCONF = (path("", include(router.urls)),)
    print("| Feature | Usual size | Time, ms | At ten times, ms | Growth |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, override_settings(MOTIVE={"MAX_DRAFTS": 10**6}):
        settings.EXPORT = f"{folder}/export.jsonl"
        for name, unit, usual, setup in sorted(FEATURES, key=lambda row: row[0].lower()):
            if any(text in name for text in only):
                size = max(int(usual * scale), 10)
                small = statistics.median(seconds(setup, size) for _ in range(1 if usual > 1000 else 3))
                large = seconds(setup, 10 * size)
                row = f"{name} | {size:,} {unit} | {small * 1000:,.0f} | {large * 1000:,.0f} | {large / small:.1f}x"
                print(f"| {row} |", flush=True)
