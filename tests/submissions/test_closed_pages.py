"""A page that is no longer editable, and whose input has changed since it was checked."""

from django import forms

import motive_django as motive
from motive_django import on
from motive_django.forms import Back, Next, Page, all_of
from tests.submissions.kit import Submit

GO_BACK = "Go back to its page"


class Leave(motive.Command): ...


class Order(motive.Context):
    seats: dict = {}
    booked: dict = {}
    total: int = 0


class SeatsForm(forms.Form):
    count = forms.IntegerField(max_value=8)


def booking():
    seats = Page(SeatsForm, "seats", into="booked")

    def add_up(step):
        return {"total": 20 * step.context.booked["count"]}

    class Booking(motive.Chart[Order]):
        name = "booking-by-hand"

        class Drafting(motive.State):
            editable = ["seats"]

            class Seats(motive.State):
                transitions = [on(Next, "Summary").validate(seats).assign(add_up), on(Leave, "Summary")]

            class Summary(motive.State):
                transitions = [on(Submit, "Done").validate(all_of(seats)), on(Back, "Seats")]

        class Done(motive.Final): ...

    return Booking


def test_the_summary_shows_the_new_input_and_says_to_go_back(begin_with):
    checked = begin_with(booking()).press("Next", "seats", count="1")
    assert (checked.answers, GO_BACK in checked.text) == (["1"], False)
    stale = checked.press("Back").press("Leave", "seats", count="8")
    assert (stale.answers, GO_BACK in stale.text) == (["8"], True)
    assert stale.press("Submit").status == 409
    again = stale.open().press("Back").press("Next")
    assert (again.answers, GO_BACK in again.text) == (["8"], False)
    assert again.press("Submit").heading == "Done"


def test_the_summary_shows_what_is_wrong_with_the_new_input(begin_with):
    stale = begin_with(booking()).press("Next", "seats", count="1").press("Back").press("Leave", "seats", count="9")
    assert "less than or equal to 8" in stale.text and GO_BACK in stale.text
