import subprocess
import sys

import pytest
from django.test import TestCase

from motive_django.models import EffectClaim, Failure, Instance
from motive_django.stores import DjangoClaimStore, DjangoSnapshotStore, sql
from motive_django.testing import ClaimStoreContract, SnapshotStoreContract, StoreRaceContract, seed
from testproject.encrypted import EncryptedStore
from tests.app.charts.drafts import Keyed, bank
from tests.support.callers import InPython
from tests.support.refusals import refused

ENCRYPTED = {"SNAPSHOT_STORE": "testproject.encrypted.EncryptedStore"}


class TestDefaultSnapshotStore(SnapshotStoreContract, TestCase): ...


class TestDefaultClaimStore(ClaimStoreContract, TestCase): ...


@pytest.mark.django_db
class TestEncryptedStore(SnapshotStoreContract):
    store_class = EncryptedStore


@pytest.mark.django_db(transaction=True)
class TestRaces(StoreRaceContract):
    @pytest.fixture(autouse=True, params=[{}, ENCRYPTED], ids=["default", "encrypted"])
    def stores(self, request, settings):
        settings.MOTIVE = request.param


class IgnoresTokens(DjangoSnapshotStore):
    def update(self, head, *step):
        return super().update(self.read({"number": head.number}) or head, *step)


class LosesIntents(DjangoSnapshotStore):
    def update(self, head, values, entry=None, intents=()):
        return super().update(head, values, entry, intents[:100])


class LosesEmoji(DjangoSnapshotStore):
    def seal(self, text):
        return text.encode("ascii", "replace").decode()


class IgnoresFences(DjangoClaimStore):
    def delete(self, claim):
        return super().delete(self.get(claim.key) or claim)


@pytest.mark.parametrize("broken", [IgnoresTokens, LosesIntents, LosesEmoji, IgnoresFences])
def test_the_contract_fails_a_broken_store(db, broken):
    contract = ClaimStoreContract if issubclass(broken, DjangoClaimStore) else SnapshotStoreContract
    with pytest.raises(AssertionError, match="the contract asks for"):
        for name in filter(lambda name: name.startswith("test_"), dir(contract)):
            suite = contract()
            suite.store_class = broken
            getattr(suite, name)()


@pytest.mark.once
def test_the_contract_needs_no_pytest():
    code = (
        "import testproject, django, sys; django.setup(); import motive_django.testing; exit('pytest' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_claim_store_setting_is_used(alice, settings):
    class Counting(DjangoClaimStore):
        created = []

        def create(self, claim):
            self.created.append(claim.key)
            return super().create(claim)

    settings.MOTIVE = {"CLAIM_STORE": Counting}
    draft = InPython(Keyed, alice)
    draft.review()
    assert draft.send().context.receipt == f"receipt-{Counting.created[0]}"


def stored():
    tables = [name for name in sql.connection().introspection.table_names() if name.startswith("motive_django")]
    return repr([sql.query(f"SELECT * FROM {table}") for table in tables])


@pytest.mark.parametrize("encrypted", [False, True])
def test_seal_covers_the_head_its_copies_a_claim_and_a_failure_record(alice, settings, monkeypatch, encrypted):
    settings.MOTIVE = ENCRYPTED if encrypted else {}
    monkeypatch.setattr(Keyed, "snapshot_history", True)
    draft = InPython(Keyed, alice)
    draft.save({"items": ["private"]}, state="Review")
    bank.outcomes[:] = [OSError()]
    with refused("delivery-failed"):
        draft.send(context={"note": "edited"})
    seed(Keyed, "broken", actor=alice, context='{"items": "private"}')
    InPython(Keyed, alice, "broken").save(state="Cart")
    assert EffectClaim.objects.exists() and Failure.objects.filter(kind="reset").exists()
    assert ("private" in stored()) is not encrypted
    assert draft.send(context={"note": "edited"}).context.items == ["private"]


def test_a_missing_key_quarantines_a_draft_until_the_key_is_back(alice, settings):
    settings.MOTIVE = ENCRYPTED
    draft, old = InPython(Keyed, alice), settings.SECRET_KEY
    draft.review()
    sealed = Instance.objects.get().context
    settings.SECRET_KEY, settings.MOTIVE = "another", ENCRYPTED
    with refused("draft-unreadable"):
        draft.load()
    assert (draft.status(), Instance.objects.get().context) == ("quarantined", sealed)
    settings.SECRET_KEY_FALLBACKS, settings.MOTIVE = [old], ENCRYPTED
    assert draft.edit({"note": "x"}).context.items == ["tea"]
    assert draft.status() == "running"
