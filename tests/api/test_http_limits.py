"""Input past a limit is refused cheaply. Run with -s to see the figures."""

import json
import time
import tracemalloc

import pytest

from motive_django import Actor, services
from motive_django.models import Instance
from tests.app.charts.http import Booking

pytestmark = [pytest.mark.urls("tests.app.http_urls"), pytest.mark.once]

MIB = 2**20
MEMORY_CAP = 64 * MIB
CPU_SECONDS = 1.5  # several times the real figure, since a busy machine also slows the clock of a thread


def answers(value):
    return f'{{"base": {{}}, "context": {{"answers": {{"a": {value}}}}}}}'


def repeated(item, size, last="0"):
    return "[" + f"{item}," * (size // (len(item) + 1)) + last + "]"


def keys(count):
    return json.dumps(dict.fromkeys(map(str, range(count))))


CASES = {
    "a body of 20 MiB": (413, "", lambda: answers(json.dumps("x" * 20 * MIB))),
    "a context just over MAX_BYTES": (413, "", lambda: answers(json.dumps("x" * MIB))),
    "a payload just over MAX_BYTES": (
        413,
        "advance/",
        lambda: json.dumps({"event": "Remark", "data": {"text": "x" * MIB}}),
    ),
    "1.9 MiB of empty lists": (413, "", lambda: answers(repeated("[]", MIB * 19 // 10))),
    "3.9 MiB of empty objects": (413, "", lambda: answers(repeated("{}", MIB * 39 // 10))),
    "1.1 MiB of zeros": (413, "", lambda: answers(repeated("0", MIB * 11 // 10))),
    "100,000 keys": (413, "", lambda: answers(keys(100_000))),
    "65 levels": (413, "", lambda: answers("[" * 63 + "]" * 63)),
    "400,000 levels": (413, "", lambda: answers("[" * 400_000 + "]" * 400_000)),
    "65 levels after 0.9 MiB": (413, "", lambda: answers(repeated("0", MIB * 9 // 10, "[" * 62 + "]" * 62))),
    "300 levels after 0.9 MiB": (413, "", lambda: answers(repeated("[]", MIB * 9 // 10, "[" * 300 + "]" * 300))),
    "0.9 MiB, cut short": (400, "", lambda: answers(repeated("[]", MIB * 9 // 10))[:-9]),
    "5,000 levels after 0.9 MiB": (413, "", lambda: answers(repeated("[]", MIB * 9 // 10, "[" * 5000 + "]" * 5000))),
    "a number of 1 MiB": (400, "", lambda: answers("9" * MIB)),
    "50,000 unknown fields": (422, "", lambda: f'{{"context": {keys(50_000)}}}'),
    "a long request id": (400, "advance/", lambda: json.dumps({"event": "Proceed", "request_id": "x" * MIB})),
    "a long event name": (400, "advance/", lambda: json.dumps({"event": "x" * MIB})),
    "a long state name": (400, "", lambda: json.dumps({"state": "x" * MIB})),
    "a long id": (400, None, lambda: json.dumps({"id": "x" * MIB})),
    "one draft too many": (429, None, lambda: "{}"),
}


@pytest.fixture
def draft(db, settings):
    settings.MOTIVE = {"PRINCIPAL": lambda request: Actor("visitor"), "MAX_DRAFTS": 1}
    return services.start(Booking, 1, actor=Actor("visitor"))


@pytest.mark.parametrize("name", CASES)
def test_input_past_a_limit_is_refused_quickly_and_under_a_memory_cap(name, client, draft):
    status, action, build = CASES[name]
    path, body = "/bookings/" if action is None else f"/bookings/1/{action}", build().encode()

    def refuse():
        began = time.thread_time()
        response = client.generic("PATCH" if action == "" else "POST", path, body, "application/json")
        assert (response.status_code, len(response.content) < 20_000) == (status, True)
        return time.thread_time() - began

    seconds = min(refuse(), refuse())
    tracemalloc.start()
    try:
        refuse()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    print(f"{name}: {seconds * 1000:.0f} ms, {peak / MIB:.0f} MiB")
    assert seconds < CPU_SECONDS and peak < MEMORY_CAP
    assert Instance.objects.get().token == draft.token


def test_input_at_the_limits_is_saved(client, draft):
    deepest = answers("[" * 62 + "]" * 62)
    for body in (deepest, deepest + " " * MIB):
        assert client.patch("/bookings/1/", body, "application/json").status_code == 200
    # Escaped, as Python's json writes it, and with a base as large.
    before, after = ({"note": letter * (MIB // 2 - 500)} for letter in "éè")
    for body in ({"context": before, "base": {"note": ""}}, {"context": after, "base": before}):
        assert client.patch("/bookings/1/", json.dumps(body), "application/json").status_code == 200
