"""`run_once`: a claim for any function, under a key that the caller chooses."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import wraps
from inspect import Parameter, signature
from typing import Any, NamedTuple
from uuid import uuid4

from motive_django.chart import codec
from motive_django.chart.definition import Effect
from motive_django.chart.definition.effects import EFFECT_LEASE, EFFECT_TIMEOUT
from motive_django.chart.definition.functions import require_plain
from motive_django.chart.errors import Refused, printable
from motive_django.services.effects import attempts
from motive_django.services.step import locking, reporting
from motive_django.stores import Claim, claim_store, failures, ports, sql
from motive_django.stores.failures import FailureKind

PREFIX = "once:"  # sets these claims' keys apart from those of sends, and from refs
MAX_KEY = 400


class Once(NamedTuple):
    """What `fn` and `reconcile` are given, if they take an argument. Pass `key` on to the receiver."""

    key: str
    attempt: int


def run_once(
    key: str,
    fn: Callable[..., Any],
    fingerprint: object = None,
    *,
    idempotent_for: timedelta | None = None,
    lease: timedelta = EFFECT_LEASE,
    reconcile: Callable[..., Any] | None = None,
    timeout: timedelta = EFFECT_TIMEOUT,
) -> Any:
    """Run `fn` unless it has run under this key, and give its result, which must be a JSON value."""
    attempts.require_no_transaction("run_once")
    text = str(key)
    if key is None or not 0 < len(text) <= MAX_KEY or printable(text) != text:
        raise Refused("malformed", errors={"key": f"A key is 1 to {MAX_KEY} characters."})
    run, ask = _with_optional_argument(fn), _with_optional_argument(reconcile or fn)
    effect = Effect(run, idempotent_for, lease, ask if reconcile else None, timeout)
    while True:
        attempt = _claim(PREFIX + text, effect, codec.fingerprint(fingerprint))
        claim, move = attempt.claim, attempt.move
        if claim.receipt is not None:
            return json.loads(claim.receipt)
        outcome = attempts.call_effect(attempt, effect, Once(claim.token, claim.attempts))
        if isinstance(outcome, str):
            completed = attempts.complete(claim, outcome, "", claim.key)
            if completed:
                reporting.close_claim_records(claim.key, claim.key)
            return json.loads((completed and completed.receipt) or outcome)
        finding = attempts.fail(attempt, outcome, "", claim.key)
        if finding == "unanswered":
            raise _unresolved(claim, outcome)
        failure = attempts.require_released(finding, outcome)
        if move == "run":
            raise Refused("effect-failed", failure.reason)


@locking.retried
def _claim(key: str, effect: Effect, digest: str) -> attempts.Attempt:
    with locking.atomic():
        now = sql.now()
        first = attempts.first_attempt(effect, now, key=key, digest=digest, token=str(uuid4()))
        if claim_store().create(first.claim):
            return first
        claim = _earlier_claim(key, digest)
        if attempt := attempts.next_attempt(claim, effect, now):
            return attempt
    raise _unresolved(claim, "Nothing can tell whether it ran.")


def _earlier_claim(key: str, digest: str) -> Claim:
    claim = claim_store().get(key)
    if claim is None:
        raise Refused("effect-in-progress")
    if claim.digest == ports.ERASED:
        raise Refused("request-id-reused", "This key has run, and its result was erased.")
    if claim.digest != digest:
        raise Refused("request-id-reused", "This key was used with a different fingerprint.")
    return claim


def _unresolved(claim: Claim, why: Exception | str) -> Refused:
    if not failures.has_open(claim.key):
        reporting.record("", claim.key, FailureKind.PARKED, why, target=claim.key, open=True, is_stuck=True)
    return Refused("parked")


def _with_optional_argument(fn: Callable[..., Any]) -> Callable[[Any], Any]:
    with suppress(ValueError, TypeError):  # some built-in functions have no signature
        parameters = signature(fn).parameters.values()
        if any(p.default is Parameter.empty and p.kind <= Parameter.VAR_POSITIONAL for p in parameters):
            return fn
    require_plain(fn)
    return wraps(fn, updated=())(lambda once: fn())
