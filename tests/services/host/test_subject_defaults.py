"""An object's state field is not taken for changed because of the way in which it got its first value."""

import pytest

import motive_django as motive
from motive_django import SYSTEM, services
from tests.app.charts.parcels import Dispatch, Journey
from tests.app.models import DefaultedParcel
from tests.support.refusals import refused

pytestmark = pytest.mark.django_db

rows = DefaultedParcel.objects
WAYS = {
    "created": rows.create,
    "saved": lambda: (row := DefaultedParcel(), row.save())[0],
    "bulk": lambda: rows.bulk_create([DefaultedParcel()])[0],
    "get_or_create": lambda: rows.get_or_create(note="")[0],
    "cleaned": lambda: (row := rows.create(note="x"), row.full_clean())[0],
}
NAMES, NUMBERS = {"Open": "Open", "Sent": "Sent", "Arrived": "Arrived"}, {"Open": 1, "Sent": 2, "Arrived": 3}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("column", "values"), [("constant", NAMES), ("computed", NAMES), ("called", NUMBERS)])
def test_a_new_object_saves_after_a_step_unless_its_state_was_changed(column, values, way):
    class Defaulted(Journey):
        name = f"defaulted-{column}"
        subject = motive.Subject("app.DefaultedParcel", state_field=column, values=values)

    row = WAYS[way]()
    services.start(Defaulted, row.pk, actor=SYSTEM)
    services.advance(Defaulted, row.pk, Dispatch(), actor=SYSTEM)
    first = getattr(row, column)
    setattr(row, column, values["Arrived"])
    with refused("field-reserved"):
        row.save()

    setattr(row, column, first)
    row.note = "fragile"
    row.save()
    assert rows.values_list(column, "note").get() == (values["Sent"], "fragile")
