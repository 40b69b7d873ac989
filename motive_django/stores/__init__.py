"""The store interfaces and their Django implementations. All SQL is in this package."""

from motive_django.stores.claims import DjangoClaimStore
from motive_django.stores.instances import DjangoSnapshotStore
from motive_django.stores.ports import (
    Claim,
    ClaimStore,
    DiaryRow,
    Head,
    IntentRow,
    SnapshotStore,
    claim_store,
    snapshot_store,
)

__all__ = [
    "Claim", "ClaimStore", "DiaryRow", "DjangoClaimStore", "DjangoSnapshotStore", "Head", "IntentRow",
    "SnapshotStore", "claim_store", "snapshot_store",
]  # fmt: skip
