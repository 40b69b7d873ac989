"""Exporting all stored data as JSON Lines."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC
from functools import lru_cache
from itertools import chain
from typing import Any

from django.db import transaction

from motive_django import natural_keys
from motive_django.services.maintenance import export_format
from motive_django.services.maintenance.export_format import CLAIMS, FAILURES, HEAD, PARTS, Table
from motive_django.stores import claim_store, claims, failures, instances, snapshot_store, sql
from motive_django.stores.sql import bulk
from motive_django.stores.sql.bulk import Row

PAGE = 100


def lines() -> Iterator[str]:
    """Yield a header, the instances, the records without an instance, and a count that shows the file is whole."""
    yield json.dumps({"format": export_format.FORMAT, "version": export_format.VERSION})
    count, add_name = 0, lru_cache(10_000)(natural_keys.add_name)
    # Claims come after the instances: an intent that was delivered meanwhile finds its `run_once` done.
    for record in chain(chain.from_iterable(map(_instances, instances.pages(PAGE))), _without_instance()):
        count += 1
        yield json.dumps(export_format.with_keys(record, add_name), default=lambda at: at.astimezone(UTC).isoformat())
    yield json.dumps({"end": count})


def _instances(numbers: list[int]) -> list[Row]:
    """Read a page as of one moment, so that each instance agrees with its own rows. No step waits for it."""
    outermost = not sql.connection().in_atomic_block
    with transaction.atomic(using=sql.alias()):
        if outermost:
            bulk.use_one_snapshot()
        found = snapshot_store().read_many(numbers)
        times = bulk.grouped(HEAD.model, "number", numbers, ("created_at", "updated_at", "idle_since"))
        parts = {
            name: bulk.grouped(table.model, "instance_id", numbers, _columns(table)) for name, table in PARTS.items()
        }
        failures = bulk.grouped(FAILURES.model, "ref", [head.ref for head in found], _columns(FAILURES))
        return [
            {
                "instance": _exported(HEAD, head._asdict() | times[head.number][0]),
                **{name: [_exported(PARTS[name], row) for row in rows[head.number]] for name, rows in parts.items()},
                "claims": _claims(head.number),
                "failures": [_exported(FAILURES, row) for row in failures[head.ref]],
            }
            for head in found
        ]


def _claims(instance: int) -> list[Row]:
    claims = filter(None, [*claim_store().spent(instance), claim_store().unspent(instance)])
    return [_exported(CLAIMS, claim._asdict()) for claim in sorted(claims, key=lambda c: (c.created_at, c.key))]


def _without_instance() -> Iterator[Row]:
    for key in claims.keys_of_run_once(PAGE):
        if claim := claim_store().get(key):
            yield {"claim": _exported(CLAIMS, claim._asdict())}
    for row in failures.without_instance(_columns(FAILURES), PAGE):
        yield {"failure": _exported(FAILURES, row)}


def _columns(table: Table) -> list[str]:
    return [field.name for field in table.fields]


def _exported(table: Table, row: Mapping[str, Any]) -> Row:
    return table.with_content({column: row[column] for column in _columns(table)}, _unseal)


def _unseal(sealed: str) -> str | dict[str, str]:
    try:
        return snapshot_store().unseal(sealed)
    except ValueError:
        return {"sealed": sealed}
