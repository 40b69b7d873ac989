"""What a live page costs: a GET that is answered with 304, beside a full one, for drafts of several sizes.

    python -m benchmarks.polling

It starts its own PostgreSQL, and calls the site's WSGI application in this process, with a real session. The two kinds
of request take turns. "In the view" leaves out the middleware, and the queries for the session and the user.
"""

import os
import time
from statistics import median

import django

from tests.support.servers import Postgres

ROWS = (0, 20, 200, 2000)
ROUNDS = 300


def medians(get):
    """The milliseconds of a full GET and of a 304."""
    tag, times = get({})["ETag"], {200: [], 304: []}
    for _ in range(ROUNDS):
        for headers in ({}, {"If-None-Match": tag}):
            began = time.perf_counter()
            status = get(headers).status_code
            times[status].append((time.perf_counter() - began) * 1000)
    return median(times[200]), median(times[304])


def main():
    from django.conf import settings
    from django.contrib.auth import get_user_model
    from django.core.handlers.wsgi import WSGIHandler
    from django.core.management import call_command
    from django.db import connection
    from django.test import Client, RequestFactory
    from django.urls import resolve

    from motive_django import SYSTEM, services
    from tests.browser.charts import Filing

    settings.ROOT_URLCONF, connection.settings_dict["CONN_MAX_AGE"] = "tests.browser.site", None
    call_command("migrate", run_syncdb=True, verbosity=0)
    user, client, application = get_user_model().objects.create_user("owner"), Client(), WSGIHandler()
    client.force_login(user)
    factory = RequestFactory(headers={"Cookie": f"sessionid={client.cookies['sessionid'].value}"})
    print("| Rows | Answer, KB | Full GET, ms | 304, ms | Ratio | Ratio in the view |\n|--:|--:|--:|--:|--:|--:|")
    for rows in ROWS:
        owners = {f"row-{n}": {"name": f"Owner number {n}", "share": n} for n in range(rows)}
        services.start(Filing, rows, actor=SYSTEM, owner=user, context={"owners": owners})
        url = f"/filings/{rows}/"

        def whole(headers, url=url):
            return application(factory.get(url, headers=headers).environ, lambda *start: None)

        def view_only(headers, url=url):
            request, found = factory.get(url, headers=headers), resolve(url)
            request.user = user
            return found.func(request, **found.kwargs).render()

        (full, unchanged), inner = medians(whole), medians(view_only)
        size, ratios = len(whole({}).content) / 1000, f"{unchanged / full:.2f} | {inner[1] / inner[0]:.2f}"
        print(f"| {rows:,} | {size:.1f} | {full:.2f} | {unchanged:.2f} | {ratios} |")


if __name__ == "__main__":
    with Postgres() as postgres:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="tests.settings",
            TEST_DATABASE="postgres",
            TEST_DATABASE_URL=postgres.create_database("polling"),
        )
        django.setup()
        main()
