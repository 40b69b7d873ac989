"""Helpers for a project's own tests. They work in a plain TestCase and under pytest-django."""

from motive_django.testing.contracts import ClaimStoreContract, SnapshotStoreContract, StoreRaceContract
from motive_django.testing.helpers import Crash, crash_at, drain, fast_forward, seed, travel
from motive_django.testing.pages import PageClient

__all__ = [
    "ClaimStoreContract",
    "Crash",
    "PageClient",
    "SnapshotStoreContract",
    "StoreRaceContract",
    "crash_at",
    "drain",
    "fast_forward",
    "seed",
    "travel",
]
