import copy
import dataclasses
import time
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

import pydantic
import pytest
from django.db import connection
from django.test import override_settings
from django.test.utils import CaptureQueriesContext
from pydantic import (
    AfterValidator,
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FutureDatetime,
    HttpUrl,
    Json,
    PastDate,
    PlainSerializer,
)
from pydantic.alias_generators import to_camel
from rest_framework.routers import SimpleRouter
from typing_extensions import TypedDict

import motive_django as motive
from motive_django import on, services
from motive_django.api import ChartViewSet
from motive_django.chart import codec, registry
from motive_django.testing import drain
from tests.support.callers import InPython, OverHttp
from tests.support.refusals import refused

Cents = Annotated[
    int, BeforeValidator(lambda euros: int(Decimal(str(euros)) * 100)), PlainSerializer(lambda cents: cents / 100)
]
BINARY, ENCODED = b"\xff\x00hi", "/wBoaQ=="
FIRST, SECOND = (datetime(2030, 10, 27, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=fold) for fold in (0, 1))


class Address(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    post_code: str = ""
    house_number: int = Field(0, validation_alias="no", serialization_alias="number")


@pydantic.dataclasses.dataclass
class Slot:
    starts_at: datetime = Field(alias="startsAt")


class Goods(motive.Context):
    note: str = ""
    price: Cents = 500
    prices: dict[str, Cents] = {}
    blob: Base64Bytes = b"hi"
    blobs: list[Base64Bytes] = []
    parsed: Json[list[int]] = []
    site: HttpUrl = "https://example.com"
    at: datetime | None = None
    times: dict[str, datetime] = {}
    moments: set[datetime] = set()
    slot: Slot | None = None
    address: Address = Address()
    checked: Annotated[Address, AfterValidator(lambda address: address)] = Address()


class Copy(motive.Command):
    price: Cents
    blob: Base64Bytes


class Reprice(motive.Command):
    euros: int


class Move(motive.Command):
    address: Address
    slot: Slot


class Moved(motive.Intent):
    address: Address
    slot: Slot


class Window(BaseModel):
    until: FutureDatetime


@pydantic.dataclasses.dataclass(frozen=True, slots=True)
class Deadline:
    at: FutureDatetime


class Book(motive.Command):
    at: FutureDatetime
    windows: list[Window]
    last: Window
    deadline: Deadline


def copies(step):
    held, event = step.context, step.event
    prices = {**held.prices, "old": held.price, "new": event.price, "typed": "1.25"}
    return {"price": event.price, "blob": event.blob, "blobs": [*held.blobs, event.blob], "prices": prices}


delivered = []


@motive.handler(Moved)
def deliver(intent, delivery):
    delivered.append(intent)


class Shop(motive.Chart[Goods]):
    name = "validated-once"

    class Open(motive.State):
        editable = list(Goods.model_fields)
        transitions = [
            on(Copy).validate(lambda step: {"parsed": step.context.parsed}).assign(copies),
            on(Reprice).assign(lambda step: {"price": step.event.euros}),
            on(Move)
            .assign(lambda step: {"address": step.event.address, "slot": step.event.slot})
            .emit(lambda step: Moved(address=step.event.address, slot=step.event.slot)),
            on(Book).assign(lambda step: {"at": step.event.last.until}),
        ]


router = SimpleRouter()
router.register(Shop.name, ChartViewSet.for_chart(Shop), basename=Shop.name)
urlpatterns = router.urls
INPUT = {"price": "9.50", "blob": ENCODED, "blobs": [ENCODED], "parsed": "[1]", "prices": {"tea": 2}}
HELD = {"price": 950, "blob": BINARY, "blobs": [BINARY], "parsed": [1], "prices": {"tea": 200}}


class Browser(OverHttp):
    def _snapshot(self, answer):
        """The answer as it came, since Goods(...) takes nested fields only by their aliases."""
        return answer and SimpleNamespace(**answer)


@pytest.fixture(params=[InPython, Browser])
def draft(request, alice):
    with override_settings(ROOT_URLCONF=__name__):
        yield request.param(Shop, alice)


def stored(alice):
    return InPython(Shop, alice).load().context


def converted(context):
    return {name: getattr(context, name) for name in HELD}


def chart_of(context, *moves):
    class Plain(motive.Chart[context]):
        name = "plain"

        class Open(motive.State):
            transitions = list(moves)

    return Plain


def test_saving_one_field_leaves_the_others_as_they_are(draft, alice):
    draft.save(INPUT)
    draft.edit({"note": "a"})
    draft.save({"note": "b"}, base={"note": "a"})
    assert converted(stored(alice)) == HELD


def test_defaults_are_held_as_written_unless_they_are_written_as_input(draft, alice):
    draft.save({"note": "a"})
    context = stored(alice)
    assert (context.price, context.blob, context.site) == (500, b"hi", HttpUrl("https://example.com"))


def test_sending_back_what_was_given_changes_nothing(draft, alice):
    token = draft.save(INPUT | {"at": SECOND}).token
    loaded = draft.load()
    given = draft.answer["context"] if isinstance(draft, OverHttp) else loaded.context
    assert draft.save(given).token == draft.save(given, base=given).token == token


def test_input_that_equals_the_held_value_is_still_input(draft, alice):
    draft.save({"price": 1})
    draft.edit({"price": 100})
    assert stored(alice).price == 10_000


def test_a_merge_converts_each_value_once(draft, alice):
    base = {"prices": {"tea": 2}}
    draft.save(base)
    draft.save({"prices": {"tea": 2, "jam": 3}}, base=base)
    draft.save({"prices": {"tea": 4}}, base=base)
    draft.save(base | {"note": "a"}, base=base | {"note": ""})
    assert stored(alice).prices == {"tea": 400, "jam": 300}
    with refused("conflict"):
        draft.save({"prices": {"tea": 5}}, base=base)


@pytest.mark.parametrize("context", [INPUT, Goods(**INPUT)], ids=["fields", "instance"])
def test_every_way_to_start_converts_once(context, alice):
    started = [
        motive.begin(Shop, context).snapshot,
        services.start(Shop, actor=alice, context=context, request_id="one"),
        services.start(Shop, actor=motive.SYSTEM, context=context),
        services.autosave(Shop, "new", actor=alice, context=context),
    ]
    assert [converted(snapshot.context) for snapshot in started] == [HELD] * 4


def test_an_action_copies_validated_values_and_converts_new_ones(draft, alice):
    draft.save(INPUT)
    draft.advance(Copy(price="1.00", blob="YWJjZA=="))
    prices = {"tea": 200, "old": 950, "new": 100, "typed": 125}
    assert converted(stored(alice)) == HELD | {
        "price": 100,
        "blob": b"abcd",
        "blobs": [BINARY, b"abcd"],
        "prices": prices,
    }
    draft.advance(Reprice(euros=100))
    assert stored(alice).price == 10_000


@pytest.mark.parametrize("held", [199, 200, 201])
def test_a_computed_value_is_input_even_if_the_context_happens_to_hold_that_number(held):
    class Doubling(motive.Chart[Goods]):
        name = "doubling"

        class Open(motive.State):
            transitions = [on(Reprice).assign(lambda step: {"prices": {"new": step.event.euros * 2}})]

    snapshot = motive.begin(Doubling, {"price": Decimal(held) / 100}).snapshot
    assert motive.fold(Doubling, snapshot, Reprice(euros=100)).snapshot.context.prices == {"new": 20000}


def test_a_queued_command_is_applied_after_its_future_time_has_passed(alice):
    services.start(Shop, "draft", actor=alice)
    soon = datetime.now(UTC) + timedelta(seconds=0.5)
    window = Window(until=soon)
    book = Book(at=soon, windows=[window], last=window, deadline=Deadline(soon))
    services.enqueue(Shop, "draft", book, actor=alice, at=soon)
    text = codec.encode(book)[0]
    time.sleep(0.5)
    drain()
    assert stored(alice).at == soon
    assert codec.restore(Book, text) == book
    with refused("invalid-event"):
        codec.build(Book, text)


@dataclasses.dataclass
class Folder:
    scans: motive.Files = ()


class Page(TypedDict):
    scan: motive.Attachment


class Person(BaseModel):
    born: PastDate = date(2000, 1, 1)


@pytest.mark.once
@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        *[(kind, "on the command") for kind in (FutureDatetime, list[PastDate], Person, dict[str, Deadline])],
        *[(kind, "exactly motive.Files") for kind in (motive.Files, motive.Attachment, list[motive.Files])],
        *[(kind, "exactly motive.Files") for kind in (list[motive.Attachment], Folder, dict[str, Page])],
    ],
)
def test_a_context_cannot_hold_a_clock_check_or_a_nested_attachment(kind, advice):
    context = pydantic.create_model("Held", __base__=motive.Context, metadata=(kind | None, None))
    with pytest.raises(motive.ChartError, match=f"Held.metadata .*{advice}"):
        motive.begin(chart_of(context))


@pytest.mark.once
def test_a_command_cannot_carry_an_attachment():
    class Add(motive.Command):
        folder: Folder

    with pytest.raises(motive.ChartError, match=r"Add\.folder holds an attachment"):
        motive.begin(chart_of(motive.Context, on(Add)))


def test_both_times_of_the_repeated_hour_are_stored_and_told_apart(draft, alice):
    def fields(moment):
        return {
            "at": moment,
            "times": {"a": moment},
            "moments": {moment, FIRST - timedelta(1)},
            "slot": Slot(startsAt=moment),
        }

    draft.save({})
    for moment in (FIRST, SECOND):
        token = draft.edit(fields(moment)).token
        context = stored(alice)
        times = [context.at, context.times["a"], max(context.moments), context.slot.starts_at]
        assert {one.timestamp() for one in times} == {moment.timestamp()}
        assert draft.save(fields(moment)).token == token
    draft.save({"at": FIRST}, base={"at": SECOND})
    with refused("conflict"):
        draft.save({"at": FIRST + timedelta(1)}, base={"at": SECOND})
    assert not codec.same(FIRST, SECOND) and codec.same(SECOND, SECOND.astimezone(UTC))


def test_nested_models_with_aliases_are_stored_merged_and_delivered(draft, alice):
    delivered.clear()
    by_alias = {"postCode": "N1", "no": 7}
    draft.save({"address": by_alias, "checked": by_alias})
    draft.save({"address": by_alias | {"no": 8}}, base={"address": by_alias})
    draft.save({"address": {"post_code": "N2", "house_number": 7}}, base={"address": by_alias})
    draft.edit({"checked": {"post_code": "N3"}})
    assert (stored(alice).address, stored(alice).checked) == (Address(postCode="N2", no=8), Address(postCode="N3"))
    move = Move(address=by_alias, slot={"startsAt": SECOND})
    if isinstance(draft, OverHttp):
        draft.request("advance", f'{{"event": "Move", "data": {move.model_dump_json()}}}')
    else:
        draft.advance(move)
    drain()
    assert stored(alice).address == delivered[0].address == move.address
    assert delivered[0].slot.starts_at.timestamp() == SECOND.timestamp()


@pytest.mark.once
def test_the_cause_of_a_refusal_does_not_quote_the_input():
    for refuse in (
        lambda: codec.replace(Goods(), {"at": "sesame"}),
        lambda: codec.restore(Book, '{"last": {"until": "sesame"}}'),
        lambda: codec.build(Move, {"slot": "sesame"}),
    ):
        with pytest.raises(motive.Refused) as caught:
            refuse()
        assert "sesame" not in str(caught.value.__cause__)


class Touch(motive.Command):
    count: int = 0


def folded(context, start, move, event=None):
    chart = chart_of(context, move)
    return motive.fold(chart, motive.begin(chart, start).snapshot, event or Touch()).snapshot.context


@pytest.fixture(autouse=True)
def _forget_the_plain_chart():
    yield
    registry.charts.pop("plain", None)


def holding(kind):
    return pydantic.create_model("Held", __base__=motive.Context, value=(kind | None, None), count=(int, 0))


ASSIGNS_COUNT = on(Touch).assign(lambda step: {"count": step.event.count})


@pytest.mark.parametrize(("move", "count"), [(on(Touch), 0), (ASSIGNS_COUNT, 0), (ASSIGNS_COUNT, 1)])
def test_a_step_writes_only_a_changed_context_and_validates_an_unchanged_field_only_to_read_it(move, count, alice):
    checked = []

    class Large(motive.Context):
        numbers: list[int] = list(range(10_000))
        label: Annotated[str, AfterValidator(lambda text: checked.append(text) or text)] = "same"
        peer: motive.Ref | None = None
        count: int = 0

    chart = chart_of(Large, move)
    services.start(chart, "large", actor=alice)
    checked.clear()
    with CaptureQueriesContext(connection) as statements:
        services.advance(chart, "large", Touch(count=count), actor=alice)
    assert any("9998,9999" in statement["sql"] for statement in statements) == (count == 1)
    assert checked == ["same"]
    assert services.load(chart, "large", actor=alice).context.count == count


@pytest.mark.once
@pytest.mark.parametrize(
    "validator",
    [lambda euros: euros * 100, lambda value, info: value + info.data["count"]],
    ids=["it has no serializer", "it reads the field that changed"],
)
def test_an_unchanged_field_that_would_come_back_changed_is_refused(validator):
    class Held(motive.Context):
        count: int = 0
        value: Annotated[int, AfterValidator(validator)] = 0

    text = '{"count":0,"value":5}'
    old = codec.restore(Held, text)
    with refused("invalid-context") as refusal:
        codec.encode(codec.replace(old, {"count": 1}), None, (old, text))
    assert list(refusal.value.errors) == ["value"]


def test_an_assign_that_changes_only_how_a_value_is_written_is_stored(db):
    chart = chart_of(holding(Decimal), on(Touch).assign(lambda step: {"value": Decimal("1.00")}))
    services.start(chart, "zeros", actor=motive.SYSTEM, context={"value": "1.0"})
    services.advance(chart, "zeros", Touch(), actor=motive.SYSTEM)
    assert str(services.load(chart, "zeros", actor=motive.SYSTEM).context.value) == "1.00"


@pytest.mark.once
@pytest.mark.parametrize("method", ["assign", "validate"])
@pytest.mark.parametrize(
    ("a", "b", "c"),
    [
        ("a", "b", "c"),
        (5, 500, 50_000),
        (0.5, 1.5, 2.5),
        (b"one", b"two", b"three"),
        (Decimal(1), Decimal(2), Decimal(3)),
        (date(2030, 1, 1), date(2030, 1, 2), date(2030, 1, 3)),
        (PurePosixPath("a"), PurePosixPath("b"), PurePosixPath("c")),
        ((1,), (2,), (3,)),
        ((date(2030, 1, 1),), (date(2030, 1, 2),), (date(2030, 1, 3),)),
    ],
)
def test_a_computed_value_is_validated_and_a_copy_is_not_whatever_the_context_held(method, a, b, c):
    context = holding(Annotated[type(a), AfterValidator(lambda value: {a: b, b: c}.get(value, value))])
    computes = getattr(on(Touch), method)(lambda step: {"value": b, "count": step.context.count + 1})
    copies = getattr(on(Touch), method)(lambda step: {"value": step.context.value, "count": 1})
    assert [folded(context, {"value": start}, computes).value for start in (a, c)] == [c, c]
    assert folded(context, {"value": a}, copies).value == b


@pytest.mark.once
@pytest.mark.parametrize(
    ("change", "held"),
    [(list, [500]), (copy.deepcopy, [500]), (lambda cents: [500], [50_000]), (lambda it: it.pop() and it, [])],
)
def test_a_list_with_a_validator_of_its_own_is_a_copy_only_if_its_items_are(change, held):
    context = holding(Annotated[list[int], AfterValidator(lambda euros: [one * 100 for one in euros])])
    move = on(Touch).assign(lambda step: {"value": change(step.context.value)})
    assert folded(context, {"value": [5]}, move).value == held


@pytest.mark.once
def test_a_fold_gives_plain_integers_and_texts():
    class Mixed(motive.Context):
        price: Cents = 500
        code: Annotated[str, AfterValidator(str.lower)] = "a"
        choice: Literal["a", "b"] = "b"
        anything: Any = None

    def spread(step):
        price, code = step.context.price, step.context.code
        return {"price": price, "code": code, "choice": code, "anything": {code: [(price,)]}}

    for move in (on(Touch), on(Touch).assign(spread)):
        context = folded(Mixed, {}, move)
        assert [type(value) for value in (context, context.price, context.code)] == [Mixed, int, str]
    [(key, [(price,)])] = context.anything.items()
    assert (type(key), type(price), type(context.choice), context.choice) == (str, int, str, "a")
    only_untyped = on(Touch).assign(lambda step: {"anything": [step.context.price, step.context.code]})
    assert list(map(type, folded(Mixed, {}, only_untyped).anything)) == [int, str]


@pytest.mark.once
@pytest.mark.parametrize(
    ("kind", "around", "held"),
    [
        (tuple[str, Cents], lambda price: ["tea", price], ("tea", 950)),
        (tuple[Cents, ...], lambda price: (price, 950), (950, 95_000)),
        (set[Cents], lambda price: [price], {950}),
        (dict[str, list[Cents]], lambda price: {"tea": (1, price)}, {"tea": [100, 950]}),
        (dict[Cents, Cents], lambda price: {price: "2"}, {950: 200}),
        (int, lambda price: price, 950),
    ],
)
def test_a_copy_is_not_converted_again_whatever_it_is_put_into(kind, around, held):
    move = on(Copy).assign(lambda step: {"value": around(step.event.price)})
    assert folded(holding(kind), {}, move, Copy(price="9.50", blob=ENCODED)).value == held


UNCHANGED = AfterValidator(lambda value: value)


@pytest.mark.once
@pytest.mark.parametrize(
    ("sent_kind", "kind", "sent", "held"),
    [
        (Annotated[int, UNCHANGED], Annotated[Cents, UNCHANGED], 5, 500),
        (Annotated[Cents, UNCHANGED], Cents, 5, 500),
        (Annotated[list[int], UNCHANGED], Annotated[list[Cents], UNCHANGED], [5], [500]),
        (Sequence[int], Sequence[Cents], [5], [500]),
    ],
)
def test_a_validator_that_a_copy_has_passed_does_not_excuse_it_from_another(sent_kind, kind, sent, held):
    command = pydantic.create_model("Give", __base__=motive.Command, value=(sent_kind, ...))
    move = on(command).assign(lambda step: {"value": step.event.value})
    assert folded(holding(kind), {}, move, command(value=sent)).value == held
