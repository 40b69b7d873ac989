"""An instance's diary read backwards, without its payloads, and only as far as the reader goes."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from motive_django.stores import sql
from motive_django.stores.sql import DIARY

PAGE = 100


class PastStep(NamedTuple):
    position: int
    at: datetime
    actor: str
    event: str
    from_state: str
    to_state: str
    has_receipt: bool


def latest_first(instance: int, position: int) -> Iterator[PastStep]:
    """From this position back to the first step that is pruned. Rows that were spared before it may mislead."""
    select = (
        f'SELECT "position", "at", actor, event, from_state, to_state, receipt IS NOT NULL FROM {DIARY} '
        'WHERE instance_id = %s AND "position" BETWEEN %s AND %s'
    )
    for last in range(position, 0, -PAGE):
        wanted = range(last, max(last - PAGE, 0), -1)
        found = {row[0]: PastStep._make(row) for row in sql.query(select, [instance, wanted[-1], last])}
        for each in wanted:
            if each not in found:
                return
            yield found[each]
