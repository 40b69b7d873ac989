"""PageClient sends what a browser would, and says why when it cannot. The pages here are written by hand."""

from copy import copy
from io import BytesIO

import pytest
from crispy_forms.templatetags.crispy_forms_filters import as_crispy_form
from django import forms
from django.contrib.auth.models import Group
from django.core.files.base import ContentFile
from django.http import FileResponse, HttpResponse, HttpResponseRedirect, JsonResponse
from django.test import Client
from django.urls import path

from motive_django import MotiveError
from motive_django.testing import PageClient

GO = "<button>Go</button>"
SIZES = '<select name="size"><option value="s" disabled>Small<option value="m">Medium<option>Large</select>'
PAGE = {}


def echo(request):
    sent = dict(request.GET.lists()) if request.method == "GET" else dict(request.POST.lists())
    files = {name: [file.read().decode() for file in files] for name, files in request.FILES.lists()}
    return JsonResponse({request.method: sent | files})


urlpatterns = [
    path("", lambda request: HttpResponse(PAGE["html"])),
    path("echo/", echo),
    path("file/", lambda request: FileResponse(BytesIO(b"spade"), as_attachment=True, filename="plan.txt")),
    path("<int:status>/", lambda request, status: HttpResponseRedirect(request.GET["to"], status=status)),
    path("loop/", lambda request: HttpResponseRedirect("/loop/")),
]


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = __name__, []


def show(html):
    PAGE["html"] = html
    return PageClient(Client(), "/")


def form(inputs, attrs='enctype="multipart/form-data"'):
    return show(f'<form method="post" action="/echo/" {attrs}>{inputs}{GO}</form>')


def posted(page, button="Go", **options):
    return page.press(button, **options).response.json()["POST"]


@pytest.mark.parametrize(
    ("inputs", "sent"),
    [
        ('<input name="a" value="&lt;"><input name="b"><input value="nameless">', {"a": ["<"], "b": [""]}),
        ('<input name="a" value="1"><input name="a" value="2">', {"a": ["1", "2"]}),
        ('<textarea name="a">\none\ntwo</textarea>', {"a": ["one\r\ntwo"]}),
        ('<input type="checkbox" name="a" checked><input type="CHECKBOX" name="b">', {"a": ["on"]}),
        ('<input type="file" name="a"><input type="submit" name="b" value="Other">', {}),
        ('<input name="a" disabled><template><input name="b"></template><input name="c" form="other">', {}),
        ('<fieldset disabled><legend><input name="a"></legend><input name="b"></fieldset>', {"a": [""]}),
        ('<fieldset disabled><fieldset><legend><input name="a"></legend></fieldset></fieldset>', {}),
        (SIZES, {"size": ["m"]}),
        ('<select name="a"><option value="" selected disabled>Choose<option>1</select>', {}),
        ('<select name="a" multiple><option>1<option>2</select>', {}),
        (
            '<input type="radio" name="a" value="1" disabled><input type="radio" name="a" value="2" checked>',
            {"a": ["2"]},
        ),
    ],
)
def test_an_untouched_form_sends_what_a_browser_would(inputs, sent):
    assert posted(form(inputs)) == sent


class Order(forms.Form):
    name = forms.CharField()
    size = forms.ChoiceField(choices={"s": "Small", "l": "Large"}, widget=forms.RadioSelect)
    extras = forms.MultipleChoiceField(choices={"i": "Ice", "m": "Milk"}, widget=forms.CheckboxSelectMultiple)
    place = forms.ChoiceField(choices={"Inside": {"b": "Bar"}, "Outside": {"g": "Garden"}})
    is_urgent = forms.BooleanField(initial=True)
    is_member = forms.NullBooleanField()
    at = forms.SplitDateTimeField(show_hidden_initial=True)


@pytest.mark.parametrize("draw", [Order.as_div, Order.as_table, lambda one: as_crispy_form(one, "bootstrap5")])
def test_a_form_is_filled_by_labels_however_it_is_drawn(settings, draw):
    settings.INSTALLED_APPS = ["crispy_forms", "crispy_bootstrap5"]
    settings.CRISPY_TEMPLATE_PACK = "bootstrap5"
    page = form(draw(Order(prefix="order")))
    assert [page.value(name) for name in ("size", "extras", "place", "is_urgent")] == ["", [], "b", True]
    page.fill(name="Ada", size="Large", extras=["Ice", "m"], place="Garden", is_urgent=False, is_member=True)
    page.fill({"order.at": ["2030-01-02", "03:04"]})
    assert [page.value(name) for name in ("size", "extras", "place", "is_urgent")] == ["l", ["i", "m"], "g", False]
    assert {name: values for name, values in posted(page).items() if name.startswith("order-")} == {
        "order-name": ["Ada"],
        "order-size": ["l"],
        "order-extras": ["i", "m"],
        "order-place": ["g"],
        "order-is_member": ["true"],
        "order-at_0": ["2030-01-02"],
        "order-at_1": ["03:04"],
    }


def test_a_label_may_stand_around_its_input_and_hold_markup():
    page = form('<label><input type="radio" name="a" value="1"> <b>H</b><sub>2</sub>O</label>')
    assert posted(page.fill(a="H2O")) == {"a": ["1"]}


def test_a_list_that_a_script_would_load_takes_any_rows(db):
    groups = [Group.objects.create(name=name) for name in "ab"]
    page = form('<select name="one"><option value=""></select><select name="many" multiple></select>')
    page.fill(one=groups[0], many=Group.objects.order_by("pk"))
    assert posted(page) == {"one": [str(groups[0].pk)], "many": [str(group.pk) for group in groups]}


def test_a_hidden_input_does_not_stand_in_the_way_of_one_that_is_seen():
    page = form('<input type="hidden" name="a" value="no"><input type="checkbox" name="a" value="yes">')
    assert posted(page.fill(a=True)) == {"a": ["no", "yes"]}


def test_a_whole_name_is_preferred_to_one_with_a_prefix():
    page = form('<input name="who-name"><input name="name">').fill({"who.name": "A"}, name="B")
    assert posted(page) == {"who-name": ["A"], "name": ["B"]}


@pytest.mark.parametrize("names", [("reason", "reason"), ("Accept-reason", "Reject-reason")])
def test_of_two_forms_with_one_field_the_one_that_is_sent_has_the_value(names):
    html = '<form method="post" action="/echo/"><input name="{}"><button>Go</button></form>'
    page = show("".join(map(html.format, names))).fill(reason="Why not")
    assert [posted(copy(page), nth=nth) for nth in (0, 1)] == [{name: ["Why not"]} for name in names]


def test_a_copy_is_another_tab_and_can_send_the_same_file():
    page = form('<input name="a"><input type="file" name="plan">').fill(a="1", plan=ContentFile(b"x", "plan.txt"))
    assert posted(copy(page).fill(a="2")) == {"a": ["2"], "plan": ["x"]}
    assert posted(page) == {"a": ["1"], "plan": ["x"]}


def test_a_form_that_is_not_multipart_sends_only_the_name_of_a_file():
    page = form('<input type="file" name="plan">', attrs="")
    assert posted(page.fill(plan=ContentFile(b"x", "plan.txt"))) == {"plan": ["plan.txt"]}


def test_a_button_may_be_an_input_outside_its_form_with_an_address_of_its_own():
    button = '<input type="submit" form="f" name="do" value="Send" formmethod="post" formaction="/echo/">'
    assert posted(show(f'<form id="f"><input name="a"></form>{button}'), "Send") == {"a": [""], "do": ["Send"]}


def test_a_command_goes_before_a_button_and_a_button_before_a_link():
    buttons = '<a href="/">Go</a><button>Pay</button><button name="command" value="Pay" aria-label="Pay now">€</button>'
    assert [posted(form(buttons), name) for name in ("Go", "Pay", "Pay now")] == [{}, *[{"command": ["Pay"]}] * 2]


@pytest.mark.parametrize(("inputs", "query"), [('<input name="q" value="a b">', "?q=a+b"), ("", "")])
def test_a_get_form_replaces_the_query(inputs, query):
    page = show(f'<form action="/echo/?old=1#top">{inputs}{GO}</form>').press("Go")
    assert (page.url, page.response.wsgi_request.get_full_path()) == (f"/echo/{query}", f"/echo/{query}")


def test_a_get_form_with_no_input_drops_the_query_of_its_own_page():
    assert show(f"<form>{GO}</form>").open("?old=1").press("Go").url == "/"


def test_a_download_leaves_the_page_as_it_is():
    page = form('<input name="a"><a href="file/">Plan</a>').fill(a="typed")
    assert (page.press("Plan").response.getvalue(), page.url) == (b"spade", "/")
    assert posted(page) == {"a": ["typed"]}


@pytest.mark.parametrize(("status", "arrives"), [(302, {"GET": {}}), (307, {"POST": {"a": ["1"]}})])
def test_a_redirect_is_followed(status, arrives):
    page = show(f'<form method="post" action="/{status}/?to=/echo/%23top"><input name="a" value="1">{GO}</form>')
    assert (page.press("Go").response.json(), page.url) == (arrives, "/echo/")


def test_it_stops_at_the_address_of_another_site():
    page = show("Here").open("/302/?to=https://pay.example/echo/")
    assert (page.url, page.text, page.response.status_code) == ("https://pay.example/echo/", "", 302)
    assert page.open("http://testserver/").text == "Here"


def test_endless_redirects_raise():
    with pytest.raises(MotiveError, match="The last was to /loop/"):
        PageClient(Client(), "/loop/")


def test_the_text_is_what_can_be_read():
    unseen = "<script>1</script><p hidden>2</p><template>3</template>"
    page = show(f"<head><title>0</title></head><h1>A <em>b</em>c</h1>{unseen}<ul><li>d<li>e<br>f &amp; g</ul>")
    assert (page.heading, page.text, page.errors, page.answers) == ("A bc", "A bc d e f & g", {}, {})


@pytest.mark.parametrize(
    ("inputs", "typed", "message"),
    [
        ('<input name="who-name">', {"nmae": 1}, 'The page has no input "nmae". Did you mean "name"? It says: Go'),
        ('<input name="who-name">', {"how.name": 1}, 'Did you mean "who.name"?'),
        ('<input name="who-name">', {"tags": [1]}, 'The page has no input "tags".'),
        (
            '<input name="a-x"><input name="b-x">',
            {"x": 1},
            'Several inputs are named "x". Give the path of one: a.x, b.x.',
        ),
        ('<input name="a" disabled>', {"a": 1}, '"a" is disabled or read-only.'),
        ('<input name="a" readonly>', {"a": 1}, '"a" is disabled or read-only.'),
        ('<input name="a" type="file">', {"a": "plan.txt"}, '"a" takes a file, such as a SimpleUploadedFile.'),
        (SIZES, {"size": "Small"}, 'The option "Small" of "size" is disabled.'),
        (SIZES, {"size": ["m", "Large"]}, '"size" takes only one option.'),
        (SIZES, {"size": "xl"}, '"size" has no option "xl". It has "s" (Small), "m" (Medium), "Large" (Large).'),
    ],
)
def test_what_cannot_be_filled_is_named(inputs, typed, message):
    with pytest.raises(MotiveError) as caught:
        form(inputs).fill(typed)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("html", "message"),
    [
        ("<p>Hello", 'The page has no button or link "Go". It has none. It says: Hello'),
        ('<a href="/">Home</a><a>Go</a><button>Stop</button><button hidden>Go</button>', 'It has "Stop", "Home".'),
        ("<form><button disabled>Go</button> Pay first.</form>", '"Go" is disabled. The page says: Go Pay first.'),
        ('<form><button type="button">Go</button></form>', '"Go" submits no form'),
        (f'<form><form><input name="a"></form>{GO}</form>', '"Go" submits no form'),
    ],
)
def test_what_cannot_be_pressed_is_named(html, message):
    with pytest.raises(MotiveError) as caught:
        show(html).press("Go")
    assert message in str(caught.value)


def test_too_high_an_nth_says_how_many_there_are():
    with pytest.raises(MotiveError, match='only 1 of "Go", and nth counts from 0'):
        form("").press("Go", nth=1)
