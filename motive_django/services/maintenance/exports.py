"""Writing everything out as JSON Lines."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from typing import Any

from django.db import transaction

from motive_django import natural_keys
from motive_django.services.maintenance.export_format import (
    CLAIMS,
    FAILURES,
    FORMAT,
    HEAD,
    PARTS,
    VERSION,
    Table,
    with_keys,
)
from motive_django.stores import claim_store, claims, failures, instances, snapshot_store, sql
from motive_django.stores.sql import bulk
from motive_django.stores.sql.bulk import Row

PAGE = 100


def lines() -> Iterator[str]:
    """A header, the instances, what belongs to none, and a count by which a reader knows that it has them all."""
    yield json.dumps({"format": FORMAT, "version": VERSION})
    count, add_name = 0, lru_cache(10_000)(natural_keys.add_name)
    # Claims come after the instances: an intent that was delivered meanwhile finds its `run_once` done.
    for record in chain(chain.from_iterable(map(_instances, instances.pages(PAGE))), _loose()):
        count += 1
        yield json.dumps(with_keys(record, add_name), default=_moment)
    yield json.dumps({"end": count})


def _instances(numbers: list[int]) -> list[Row]:
    """A page as of one moment, so that each instance agrees with its own rows. No step waits for it."""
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
                "instance": _plain(HEAD, head._asdict() | times[head.number][0]),
                **{name: [_plain(PARTS[name], row) for row in rows[head.number]] for name, rows in parts.items()},
                "claims": _claims(head.number),
                "failures": [_plain(FAILURES, row) for row in failures[head.ref]],
            }
            for head in found
        ]


def _claims(instance: int) -> list[Row]:
    claims = filter(None, [*claim_store().spent(instance), claim_store().unspent(instance)])
    return [_plain(CLAIMS, claim._asdict()) for claim in sorted(claims, key=lambda c: (c.created_at, c.key))]


def _loose() -> Iterator[Row]:
    for key in claims.keys_of_run_once(PAGE):
        if claim := claim_store().get(key):
            yield {"claim": _plain(CLAIMS, claim._asdict())}
    for row in failures.without_instance(_columns(FAILURES), PAGE):
        yield {"failure": _plain(FAILURES, row)}


def _columns(table: Table) -> list[str]:
    return [field.name for field in table.fields]


def _plain(table: Table, row: Mapping[str, Any]) -> Row:
    return table.carry({column: row[column] for column in _columns(table)}, _unseal)


def _unseal(sealed: str) -> str | dict[str, str]:
    try:
        return snapshot_store().unseal(sealed)
    except ValueError:
        return {"sealed": sealed}


def _moment(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat()
