"""How long failed work waits for its next attempt."""

from datetime import timedelta
from random import Random

LONGEST_SECONDS = 12 * 3600
MAX_DOUBLINGS = 16  # this is past the longest wait, and keeps the power small for work that is tried without end


def backoff(attempt: int, seed: str | None = None) -> timedelta:
    """From 2 seconds, doubling up to 12 hours. With a `seed`, every worker works out the same wait."""
    seconds = min(2 ** min(attempt, MAX_DOUBLINGS), LONGEST_SECONDS)
    jitter = Random(seed).uniform(0.75, 1.25)  # so that the victims of one outage do not all retry at once
    return timedelta(seconds=seconds * jitter)
