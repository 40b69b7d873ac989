"""The admin's pages at 10,000 instances with a diary of 100 rows, and at 1,000,000 with one of 100,000.

    python -m benchmarks.admin_pages

It starts its own PostgreSQL. The two sizes take turns, so that other load on the machine hits both alike.
It exits with 1 if a page makes more queries at the larger size, or takes over twice as long.
"""

import os
import sys
import time
from statistics import median
from urllib.parse import urljoin

import django

from tests.support.servers import Postgres

SIZES = {"small": (10_000, 100), "large": (1_000_000, 100_000)}
ROUNDS = 15
CHART = "operated-order"
PAGES = {
    "home": "/admin/",
    "overview": "instance/overview/",
    "instances": "instance/",
    "running, page 20": "instance/?status=running&p=20",
    "needs attention": "instance/?status=attention",
    "parked": "instance/?status=parked",
    "faulted": "instance/?status=faulted",
    "recovering": "instance/?status=recovering",
    "running": "instance/?status=running",
    "finished": "instance/?status=finished",
    "an old chart": "instance/?chart=retired",
    "a chart and a state": f"instance/?chart={CHART}&state=Shipping",
    "search by id": "instance/?q=5000",
    "search by owner": "instance/?q=user:77",
    "search by chart and id": f"instance/?q={CHART}+5000",
    "search by title": "instance/?q=ORDER+OF+5000",
    "search by e-mail address": "instance/?q=Buyer77@example.com",
    "instance": "instance/1/change/",
    "instance, oldest steps": "instance/1/change/?through=20",
    "confirmation": "instance/act/repair/?ref=ref1",
    "a parent of 1,000": "instance/4005/change/",
    "a child": "instance/3001/change/",
    "receipt form": "instance/act/record_receipt/?ref=ref3002",
    "erasing a parent": "instance/act/erase/?ref=ref4005",
    "erasing a person": "instance/act/erase/?person=buyer77",
    "intents": "outboxintent/",
    "exhausted intents": "outboxintent/?status=exhausted",
    "search of intents": "outboxintent/?q=ref1",
    "claims": "effectclaim/",
    "search of claims": "effectclaim/?q=ref1",
    "failures": "failure/",
    "open failures": "failure/?status=open",
    "search of failures": "failure/?q=ref1",
}

# Motive's tables grow in proportion. Of the instances, 0.5% each are parked, quarantined, faulted and recovering,
# which fills a page at either size; the oldest fifth belong to a chart that is no longer registered.
# At both sizes there are 2,000 users, and one instance has 1,000 children.
FILL = """
INSERT INTO auth_user (username, email, password, first_name, last_name, is_superuser, is_staff, is_active, date_joined)
SELECT 'buyer' || n, 'buyer' || n || '@example.com', '', '', '', false, false, true, now()
FROM generate_series(1, 2000) n;

INSERT INTO motive_django_instance (number, chart, id, scope, owner, ref, version, state, memory, context, position,
    token, done, committed, mailed, parked, quarantined, created_at, updated_at, idle_since, title, parent)
SELECT n, CASE WHEN n BETWEEN 2 AND {instances} / 5 AND n NOT BETWEEN 3001 AND 5000 THEN 'retired'
    ELSE '{chart}' END, n, owner, owner, 'ref' || n, 1,
    (ARRAY['Closed', 'Invoicing,Packing', 'Closed', 'Cart', 'Closed', 'Payment', 'Billed,Packing'])[n % 7 + 1], '',
    '{{"items": ["lamp"]}}', CASE n WHEN 1 THEN {steps} ELSE 1 END, md5(n::text), n % 7 IN (0, 2, 4), false,
    false, CASE n % 200 WHEN 2 THEN 'effect' END, CASE n % 200 WHEN 3 THEN 'snapshot' END, now(), now(), now(),
    'Order of ' || n, CASE WHEN n BETWEEN 3001 AND 4000 THEN 'ref4005' END
FROM generate_series(1, {instances}) n, concat('user:', n / 5) owner;

INSERT INTO motive_django_child (instance_id, ref, chart, key, state, waiting)
SELECT CASE WHEN n BETWEEN 3001 AND 4000 THEN 4005 ELSE n - 1 END, 'ref' || n, '{chart}', n, 'Payment', true
FROM generate_series(1, {instances}) n WHERE n BETWEEN 3001 AND 4000 OR n > 4000 AND n % 10 = 8;

INSERT INTO motive_django_diaryentry (instance_id, position, event, payload, trusted, actor, from_state, to_state,
    context, at)
SELECT 1, n, 'Review', '{{}}', false, 'user:1', 'Cart', 'Payment', '{{"items": ["' || n || '"]}}', now()
FROM generate_series(1, {steps}) n
UNION ALL SELECT n, 1, 'start', '{{}}', false, 'user:1', '', 'Cart', NULL, now() FROM generate_series(2, {instances}) n;

INSERT INTO motive_django_outboxintent (instance_id, chart, version, position, key, name, payload, ordered, created_at,
    due_at, troubled, exhausted)
SELECT n, '{chart}', 1, 1, md5(n::text), 'OrderReceipt', '{{}}', false, now(), CASE WHEN n % 200 <> 1 THEN now() END,
    n % 200 IN (1, 11), n % 200 = 1
FROM generate_series(1, {instances}, 10) n;

INSERT INTO motive_django_effectclaim (key, instance_id, effect, digest, token, fingerprint, call, receipt, spent,
    attempts, raised, fence, lease_until, created_at)
SELECT md5(n::text), n, 'charge', '', '', '', '', CASE WHEN n % 200 <> 2 THEN '"ch"' END, n % 200 <> 2, 1, false, '',
    now(), now() + n * interval '1 ms'
FROM generate_series(1, {instances}) n WHERE n % 10 IN (1, 2);

INSERT INTO motive_django_failure (chart, ref, kind, target, detail, trace, actor, open, at)
SELECT '{chart}', 'ref' || CASE WHEN n <= {steps} THEN 1 ELSE n END, 'intent-failed', '', 'OSError: refused',
    repeat('Traceback ', 50), '', n > {steps} AND n % 200 = 4, now()
FROM generate_series(1, {instances}) n WHERE n <= {steps} OR n % 10 = 4
UNION ALL SELECT '{chart}', 'ref' || n, (ARRAY['intent-exhausted', 'parked', 'quarantined'])[n % 200], md5(n::text),
    'OSError: refused', '', '', false, now()
FROM generate_series(1, {instances}) n WHERE n % 200 IN (1, 2, 3);
"""


class BySize:
    """A router that sends everything to the database whose turn it is."""

    alias = "small"

    def db_for_write(self, model, **hints):
        return self.alias

    db_for_read = db_for_write


def set_up(postgres, router):
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    from django.conf import settings

    from testproject.settings import database

    for size in SIZES:
        settings.DATABASES[size] = database(postgres.create_database(size))
    settings.DATABASE_ROUTERS = [router]
    django.setup()


def fill(size):
    """Gives a client that is signed in to this database."""
    from django.contrib.auth import get_user_model
    from django.core.management import call_command
    from django.db import connections
    from django.test import Client

    call_command("migrate", database=size, run_syncdb=True, verbosity=0)
    instances, steps = SIZES[size]
    with connections[size].cursor() as cursor:
        cursor.execute(FILL.format(instances=instances, steps=steps, chart=CHART))
        cursor.execute("VACUUM ANALYZE")
    client = Client()
    client.force_login(get_user_model().objects.create_superuser("operator"))
    return client


def visit(client, size, url):
    """The milliseconds and the number of queries of one request."""
    from django.db import connections

    queries = []
    with connections[size].execute_wrapper(lambda execute, *call: queries.append(call) or execute(*call)):
        began = time.perf_counter()
        response = client.get(urljoin("/admin/motive_django/", url))
        elapsed = time.perf_counter() - began
    if response.status_code != 200:
        raise RuntimeError(f"{url} answered {response.status_code}.")
    return elapsed * 1000, len(queries)


def main():
    router, clients, passed = BySize(), {}, True
    with Postgres() as postgres:
        set_up(postgres, router)
        for router.alias in SIZES:
            clients[router.alias] = fill(router.alias)
        print("| Page | Queries, small | Queries, large | ms, small | ms, large | Ratio |\n|---|---|---|---|---|---|")
        for name, url in PAGES.items():
            visits = {size: [] for size in SIZES}
            for router.alias in list(SIZES) * ROUNDS:
                visits[router.alias].append(visit(clients[router.alias], router.alias, url))
            small, large = (median(ms for ms, _ in visits[size]) for size in SIZES)
            few, many = (visits[size][-1][1] for size in SIZES)
            passed &= many <= few and large <= 2 * small
            print(f"| {name} | {few} | {many} | {small:.0f} | {large:.0f} | {large / small:.2f} |", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main())
