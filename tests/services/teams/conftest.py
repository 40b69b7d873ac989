from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User

from tests.services.teams import kit


@pytest.fixture
def people(db, settings, tmp_path, monkeypatch):
    settings.MEDIA_ROOT, settings.ROOT_URLCONF = tmp_path, kit.__name__
    settings.MOTIVE = {"ROLES": kit.roles, "MEMBERS": kit.members, "PRINCIPAL": "motive_django.visitors.principal"}
    monkeypatch.setattr(kit, "held", {name: set(keys) for name, keys in kit.HELD.items()})
    monkeypatch.setattr(kit, "asked", [])
    return SimpleNamespace(**{name: User.objects.create(username=name) for name in kit.HELD})
