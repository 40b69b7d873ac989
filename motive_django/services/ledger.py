"""The rules of running something once, which `send` and `run_once` share."""

import json
from collections.abc import Callable
from datetime import datetime
from secrets import token_hex
from typing import Any, Literal
from uuid import uuid4

from motive_django.chart import codec
from motive_django.chart.errors import EffectFailed, Refused
from motive_django.chart.work import Effect, name_of
from motive_django.services import failures, faults
from motive_django.services.visits import OUTAGES
from motive_django.stores import Claim, claim_store, sql

Move = Literal["commit", "wait", "run", "ask", "park"]


def require_no_transaction(service: str) -> None:
    db = sql.connection()
    blocks: list[Any] = db.atomic_blocks
    # Like atomic(durable=True), this overlooks the transactions that a TestCase opens.
    inside = not blocks[-1]._from_testcase if blocks else not db.get_autocommit()
    if inside:
        raise RuntimeError(
            f"{service}() cannot run inside a transaction: it must commit a record before it acts outside the "
            "database. Call it outside atomic(); under ATOMIC_REQUESTS, mark the view non_atomic_requests."
        )


def new_claim(effect: Effect, now: datetime, **values: Any) -> Claim:
    blank = Claim(
        key=str(uuid4()), instance_id=None, effect=name_of(effect.fn), request_id=None, digest="", token="",
        fingerprint="", call="", receipt=None, spent=False, attempts=1, raised=False, fence=token_hex(12),
        lease_until=now + effect.lease, created_at=now,
    )  # fmt: skip
    return blank._replace(**values)


def next_move(claim: Claim, effect: Effect, now: datetime) -> Move:
    """What may be done about a claim that someone else made."""
    if claim.receipt is not None:
        return "commit"
    running = claim.lease_until > now
    # Less one lease: the attempt must also end before the receiver forgets the key.
    remembered = effect.idempotent_for and now < claim.created_at + effect.idempotent_for - effect.lease
    if remembered and (claim.raised or not running):
        return "run"
    return "wait" if running else "ask" if effect.reconcile else "park"


def change(claim: Claim, **values: Any) -> Claim | None:
    """Write a claim under a new fence, unless someone else has written it since it was read."""
    changed = claim._replace(fence=token_hex(12), **values)
    return changed if claim_store().replace(claim, changed) else None


def take_over(claim: Claim, effect: Effect, now: datetime) -> Claim:
    taken = change(claim, attempts=claim.attempts + 1, raised=False, lease_until=now + effect.lease)
    if taken is None:
        raise Refused("effect-in-progress")
    return taken


def attempt(fn: Callable[[Any], Any], call: object, *, allow_none: bool = False) -> str | Exception:
    """Run an effect, or its `reconcile`. Gives the receipt as JSON, or why there is none."""
    faults.reach("after_claim")
    try:
        result = fn(call)
        faults.reach("after_effect")
        return receipt_text(result, allow_none=allow_none)
    except Exception as error:
        return error


def receipt_text(receipt: object, *, allow_none: bool = False) -> str:
    if not allow_none and (receipt is None or receipt == ""):
        raise Refused("malformed", 'A receipt is any JSON value but None or "".')
    try:
        return codec.dump(receipt)
    except Refused as refusal:
        raise Refused("malformed", f"The receipt is no JSON value: {receipt!a}") from refusal


def did_not_happen(claim: Claim, move: Move, outcome: object) -> bool:
    """On a later attempt, a failure says nothing of the earlier ones; only `reconcile` speaks for all."""
    return isinstance(outcome, EffectFailed) and (move == "ask" or claim.attempts == 1)


def complete(claim: Claim, receipt: str, chart: str, ref: str) -> Claim | None:
    """Store a receipt on the open claim with its key, whoever holds that by now. None if the claim is gone."""
    try:
        try:
            current, stored = _store_receipt(claim, receipt)
        except OUTAGES:
            if sql.connection().in_atomic_block:
                raise
            # The connection lay idle for as long as the effect took, so a restart or a proxy may have cut it.
            sql.connection().close()
            current, stored = _store_receipt(claim, receipt)
    except Exception:
        # The log is now the only place that knows. An operator can record the receipt from it.
        failures.log.exception(
            "%s ran for %s %s, but its receipt was not stored: %s", claim.effect, chart, ref, receipt
        )
        raise
    if stored:
        faults.reach("after_receipt")
        return current
    # The same receipt again is the same charge. Any other may be a second one, which needs a person.
    expected = current and codec.same(json.loads(current.receipt or ""), json.loads(receipt))
    why = "A receipt arrived for a claim that was no longer open."
    failures.record(chart, ref, "late-receipt", why, target=claim.key, content=receipt, open=not expected)
    return current


def _store_receipt(claim: Claim, receipt: str) -> tuple[Claim | None, bool]:
    current: Claim | None = claim
    while current and current.receipt is None:
        if completed := change(current, receipt=receipt, spent=claim.instance_id is None):
            return completed, True
        current = claim_store().get(claim.key)
        if current and current.token != claim.token:  # run_once's key was released, and claimed anew
            return None, False
    return current, False
