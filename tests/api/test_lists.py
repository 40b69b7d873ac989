"""A list's parameters mean what a person takes them to mean, on both databases."""

from datetime import UTC, datetime

from django.contrib.auth.models import User

from motive_django import services
from motive_django.models import Instance
from motive_django.web.lists import ListOptions
from testproject.vendors.charts import Onboarding
from testproject.vendors.roles import tenant_of
from tests.examples.test_vendors import API, organisation, signed_in, titles  # noqa: F401

ALL = ["Courier", "Print shop", "Paper mill"]


def found(query):
    return titles(signed_in("buyer"), query)


def test_a_date_matches_its_whole_day_in_the_current_time_zone(settings):
    settings.TIME_ZONE = "Europe/Berlin"
    times = [(1, 23, 0), (2, 22, 59, 59, 999999), (2, 23, 0)]
    for title, time in zip(ALL, times, strict=True):
        Instance.objects.filter(title=title).update(created_at=datetime(2030, 1, *time, tzinfo=UTC))
    assert found("created_at=2030-01-02") == ["Courier", "Print shop"]
    assert found("created_at=2030-01-02T00:00") == ["Courier"]
    assert found("created_at=") == ALL
    assert signed_in("buyer").get(f"{API}?created_at=soon").json()["code"] == "malformed"


def test_waiting_is_read_as_a_yes_or_a_no():
    assert [found(f"waiting={text}") for text in ("no", "off", "False", "0")] == [ALL] * 4
    assert [found(query) for query in ("waiting", "waiting=yes", "waiting=true")] == [[]] * 3
    assert list(signed_in("buyer").get(f"{API}?waiting=perhaps").json()["errors"]) == ["waiting"]


def test_case_is_ignored_in_every_alphabet(organisation, monkeypatch):  # noqa: F811
    name, buyer = "Örebro (Väst)", User.objects.get(username="buyer")
    context = {"company": {"name": name, "country": "NO", "amount": "1"}}
    services.start(Onboarding, actor=buyer, tenant=tenant_of(organisation.pk), context=context)
    assert [found(f"search={text}") for text in ("örebro", "(VÄST", "ö.ebro", "orebro")] == [[name], [name], [], []]

    assert [found(f"search={'ö' * length}") for length in (200, 10_000)] == [[], []]

    monkeypatch.setattr(ListOptions, "search_fields", ["^name"])
    assert [found(f"search={text}") for text in ("öre", "väst")] == [[name], []]

    monkeypatch.setattr(ListOptions, "filterset_fields", {"name": ["iexact"]})
    assert [found(f"name__iexact={text}") for text in (name.lower(), "örebro", "")] == [[name], [], [name, *ALL]]
