"""Formsets with more rows than one post can hold, and with rows that somebody has made up."""

import json

import pytest
from django import forms
from playwright.sync_api import expect

from motive_django import services
from motive_django.forms import Next, Page
from testproject.vendors.models import Contact
from tests.support.pages import Tab, wizard

Row = type("Row", (forms.Form,), {name: forms.CharField() for name in "abcde"})


def with_rows(serve, actor, count):
    serve(chart := wizard({"Rows": Page(forms.formset_factory(Row, extra=0), "rows")}))
    rows = {f"r{index}": dict.fromkeys("abcde", str(index)) for index in range(count)}
    services.start(chart, 1, actor=actor, context={"rows": rows})
    return lambda: services.load(chart, 1, actor=actor).context.rows


def test_every_button_works_with_more_inputs_than_django_takes_in_a_post(serve, browser, alice, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 120
    rows = with_rows(serve, alice, 30)
    tab = Tab(browser, "/1/").click("add")
    new = tab.rows("rows")[-1]
    tab = tab.press(None, f"rows-{new}", a="New")
    assert (tab.status, len(rows()), rows()[new], "rows-r0-a" in tab.values) == (200, 31, {"a": "New"}, False)
    tab = tab.click("show").press(None, "rows-r0", a="")
    assert (rows()["r0"]["a"], rows()["r29"]["e"], f"rows-{new}-a" in tab.values) == ("", "29", False)
    tab = tab.open("/1/").press("Next")
    assert (tab.status, tab.values["rows-r0-a"]) == (422, [""])
    assert tab.click("remove").status == 200 and "r0" not in rows()
    assert Tab(browser, "/1/").click("discard").status == 200


@pytest.mark.once
def test_the_script_opens_all_the_rows_and_can_still_post(window, log_in_as, serve, alice, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 120
    rows = with_rows(serve, alice, 30)
    log_in_as(alice)
    (tab := window.new_page()).goto("/1/")
    expect(tab.locator("[data-motive-status=saved]")).to_be_attached()
    tab.locator("[name=rows-r0-a]").fill("Changed")
    with tab.expect_navigation():
        tab.get_by_role("button", name="Remove this row").nth(1).click()
    expect(tab.locator("[data-motive-row]")).to_have_count(29)
    assert (rows()["r0"]["a"], "r1" in rows(), rows()["r29"]["a"]) == ("Changed", False, "29")


def test_made_up_keys_build_no_more_forms_than_the_formset_itself_would(begin_with, alice):
    built = []

    class Counted(forms.ModelForm):
        def __init__(self, **arguments):
            built.append(self)
            super().__init__(**arguments)

    rows = forms.modelformset_factory(Contact, Counted, fields=["name"], max_num=10, absolute_max=20)
    tab = begin_with(chart := wizard({"Rows": Page(rows, "rows")}))
    keys = [f"given_{index}" for index in range(5000)]
    assert tab.press("Next", extra={"rows": json.dumps({"rows": keys})}).status == 413
    id, typed = services.instances(chart, actor=alice).get().id, {key: {"name": "x"} for key in keys}
    services.autosave(chart, id, actor=alice, context={"rows": typed}, base={"rows": {}})
    page = tab.open()
    assert page.click("take").status == 200 and len(built) < 200
    assert services.advance(chart, id, Next(), actor=alice).state == ("Summary",)
