"""Whatever happens to a family, no parent waits for something that will never come."""

import os
import sys
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from django.db import transaction
from django.db.models import Q
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import motive_django as motive
from motive_django import SYSTEM, Ref, Refused, on, services
from motive_django.models import Child, Instance, Message, OutboxIntent
from motive_django.services import ops
from motive_django.services.step import applying, family, locking, telling
from motive_django.stores import children, outbox
from motive_django.testing import Crash, crash_at, drain
from tests.app.charts.families import AllIn, Heard, TurnBack
from tests.app.models import Parcel
from tests.services.families.kit import OPERATOR, Back, Go, run_as, state

pytestmark = [pytest.mark.django_db, pytest.mark.once]
FULL_SIZE = bool(os.environ.get("TEST_FULL_SIZE"))
PICKS = st.integers(0, 11)


class Finish(motive.Command): ...


class Again(motive.Command): ...


class Recall(motive.Command): ...


class Toggle(motive.Command): ...


class Place(motive.Context):
    depth: int = 0
    heard: list[str] = []  # the refs of the children whose news it has applied since it entered Waiting


DESIGNS = st.fixed_dictionaries(
    {
        "widths": st.sampled_from([(2,), (3,), (1, 1), (2, 2), (2, 0), (1, 2, 1)]),  # of each generation
        "cancel": st.sampled_from([TurnBack, None]),
        "news": st.sampled_from(["taken", "taken", "no event", "turned down", "deferred"]),
        "subject": st.booleans(),
    }
)


class Families(RuleBasedStateMachine):
    """Every member runs one chart: it waits for its children, if it has any, and is then Ready to finish."""

    seen = Counter()

    def __init__(self):
        super().__init__()
        self.stack, self.version, self.is_broken, self.rows = ExitStack(), 0, False, {}
        self.stack.enter_context(transaction.atomic())
        self.stack.callback(transaction.set_rollback, True)

    @initialize(design=DESIGNS)
    def start(self, design):
        self.design = design
        self.deploy()
        services.start(self.chart, self.key("root"), actor=SYSTEM)

    def key(self, place):
        """With subjects, a parent that enters its state again names the same rows, and so adopts its children."""
        if place not in self.rows:
            self.rows[place] = len(self.rows) + 1
        if self.design["subject"]:
            Parcel.objects.get_or_create(pk=self.rows[place])
        return self.rows[place]

    def each(self, step):
        depth, widths = step.context.depth, (*self.design["widths"], 0)
        return {self.key((step.ref, number)): {"depth": depth + 1} for number in range(widths[depth])}

    def done(self, key, child):
        if self.is_broken:
            raise ValueError("This release has a mistake.")
        return None if self.design["news"] == "no event" else Heard(text=child.ref)

    @rule()
    def deploy(self):
        """Each version gives the state that waits a new name, so an upgrade must move its rows."""
        self.version += 1
        news, name = self.design["news"], f"Waiting{self.version}"
        hear = on(Heard).when(lambda step: news != "turned down")
        hear = hear.assign(lambda step: {"heard": [*step.context.heard, step.event.text]})
        waiting = state(
            on(AllIn, "Ready"),
            on(Back, "Home"),
            on(Again, name),
            on(Recall).tell(lambda step: step.children, lambda step: TurnBack()),
            entry=[motive.assign(lambda step: {"heard": []})],
            children=[
                motive.spawn("kin", each=self.each, done=self.done, all_done=AllIn, cancel=self.design["cancel"])
            ],
            Listening=state(hear, on(Toggle, "Busy")),
            Busy=state(on(Toggle, "Listening"), defer=[Heard, AllIn]),
            initial="Busy" if news == "deferred" else "Listening",
        )

        class Base(motive.Chart[Place]): ...

        members = {
            "name": "kin",
            "version": self.version,
            "upgrades": dict.fromkeys(range(1, self.version), lambda names, context: (names, context)),
            "subject": motive.Subject(Parcel._meta.label) if self.design["subject"] else None,
            "transitions": [on(TurnBack, "Ended"), on(Finish, "Ended")],
            name: waiting,
            "Home": state(on(Go, name)),
            "Ready": state(on(Go, name)),
            "Ended": state(base=motive.Final),
        }
        self.chart = run_as(type("Kin", (Base,), members))

    def pick(self, number, **where):
        """The youngest come first, since hypothesis prefers small numbers."""
        refs = Instance.objects.filter(**where).order_by("-number").values_list("ref", flat=True)
        return Ref(refs[number % len(refs)]) if refs else Ref("nobody")

    def attempt(self, what, call, *arguments, **options):
        with suppress(Refused):
            call(*arguments, **options)
            self.seen[what] += 1

    def fire(self, ref, command):
        self.attempt(type(command).__name__, services.advance, self.chart, ref, command, actor=SYSTEM)

    @rule(which=st.lists(PICKS, min_size=1, max_size=3))
    def finish_children(self, which):
        for number in which:
            self.fire(self.pick(number, done=False, parent__isnull=False), Finish())

    @rule(which=PICKS, command=st.sampled_from([Again(), Back(), Go(), Recall(), Toggle()]))
    def command_a_parent(self, which, command):
        self.fire(self.pick(which, done=False, number__in=Child.objects.values("instance")), command)

    @rule(which=PICKS)
    def move_what_was_told_to_one(self, which):
        telling.move([self.pick(which, ref__in=OutboxIntent.objects.values("receiver"))])

    @rule(which=PICKS)
    def apply_one_message(self, which):
        with suppress(Refused), locking.atomic():
            applying.apply_first(locking.lock_any({"ref": self.pick(which, mail_due__isnull=False)}))

    @rule(crash=st.sampled_from([None, None, "before_write", "after_write", "before_commit"]))
    def work(self, crash):
        with suppress(Crash), crash_at(crash) if crash else ExitStack():
            drain()

    @rule(which=PICKS, how=st.sampled_from(["erase", "delete"]))
    def lose_a_child(self, which, how):
        ref = self.pick(which, parent__isnull=False)
        self.attempt(how, ops.erase, ref, **OPERATOR) if how == "erase" else Instance.objects.filter(ref=ref).delete()

    @rule(which=PICKS, to=st.sampled_from(["Ended", "Home", "Listening"]))
    def repair(self, which, to):
        self.attempt("repair", ops.repair, self.pick(which), state=to, **OPERATOR)

    @rule(which=PICKS, action=st.sampled_from([ops.pause, ops.resume, ops.skip, ops.retry, ops.purge]))
    def operate(self, which, action):
        held = {} if action in (ops.pause, ops.purge) else {"parked__isnull": False}
        self.attempt(action.__name__, action, self.pick(which, **held), **OPERATOR)

    @rule(skip=st.booleans())
    def fail_on_news(self, skip):
        self.is_broken = True
        drain()
        self.is_broken = False
        for ref in Message.objects.filter(attempts__gt=0).values_list("instance__ref", flat=True):
            action = ops.skip if skip else ops.retry
            self.attempt(action.__name__, action, ref, **OPERATOR)

    def waiting_parents(self):
        return Instance.objects.filter(state__in=["Listening", "Busy"])

    def reason_to_wait(self, parent):
        """It reads only the tables. A child that is gone counts, since the scanner has yet to park its parent."""
        awaited = set(Child.objects.filter(instance=parent, waiting=True).values_list("ref", flat=True))
        finished = dict(Instance.objects.filter(ref__in=awaited).values_list("ref", "done"))
        in_outbox = OutboxIntent.objects.filter(receiver=parent.ref, name=outbox.NEWS)
        in_mailbox = parent.messages.filter(kind="news")
        reasons = dict.fromkeys(awaited, "lost news")
        reasons |= dict.fromkeys(in_outbox.values_list("instance__ref", flat=True), "news in the outbox")
        reasons |= dict.fromkeys(in_mailbox.values_list("payload", flat=True), "news in the mailbox")
        reasons |= {ref: "an unfinished child" for ref, done in finished.items() if not done}
        reasons |= dict.fromkeys(awaited - finished.keys(), "a child that is gone")
        all_done = parent.messages.filter(name="AllIn").count()
        assert all_done == (not awaited), "all_done is queued once, when no child is awaited any more"
        return {reasons[ref] for ref in awaited} or {"all_done"}

    @invariant()
    def a_parent_that_waits_has_an_unfinished_child_or_news_on_its_way(self):
        for parent in self.waiting_parents():
            reasons = self.reason_to_wait(parent)
            assert "lost news" not in reasons, "a finished child is awaited, and its news is nowhere"
            self.seen.update(reasons)
            heard = Place.model_validate_json(parent.context).heard
            assert len(heard) == len(set(heard)), "it heard twice of one child"

    def teardown(self):
        with self.stack:
            if self.version and sys.exception() is None:
                self.check_that_all_waiting_ends()

    def check_that_all_waiting_ends(self):
        """From now on the operator resumes what is parked, and each member finishes once it no longer waits."""
        for _ in range(4 * len(self.design["widths"]) + 4):
            drain()
            self.a_parent_that_waits_has_an_unfinished_child_or_news_on_its_way()
            for parent in self.waiting_parents().filter(parked=None, state="Listening"):
                reasons = self.reason_to_wait(parent)
                assert reasons == {"an unfinished child"}, "the workers are idle, and it does not ask for an operator"
            if not self.waiting_parents().exists():
                return
            for member in Instance.objects.filter(Q(done=False) | Q(parked__isnull=False)):
                if member.parked:
                    ops.resume(member.ref, **OPERATOR)
                elif member.state != "Listening":
                    self.fire(Ref(member.ref), Toggle() if member.state == "Busy" else Finish())
        raise AssertionError("a parent waits for ever")


def explore(examples, **options):
    run_state_machine_as_test(Families, settings=settings(max_examples=examples, stateful_step_count=20, **options))


def test_a_parent_that_waits_has_an_unfinished_child_or_news_on_its_way_or_asks_for_an_operator():
    Families.seen.clear()
    explore(1000 if FULL_SIZE else 40)
    reasons = {"an unfinished child", "news in the outbox", "news in the mailbox", "a child that is gone", "all_done"}
    assert reasons | {"Again", "Recall", "repair"} <= Families.seen.keys()


@pytest.mark.parametrize(
    ("module", "name", "fault", "complaint"),
    [
        (children, "is_waiting", lambda *arguments: False, "all_done is queued once"),
        (telling, "_message", lambda *arguments: None, "its news is nowhere"),
        (family, "park_parents_of_vanished", lambda numbers: None, "does not ask for an operator"),
    ],
    ids=["all_done after the first child", "news lost on its way", "a lost child goes unnoticed"],
)
def test_a_planted_fault_is_found(monkeypatch, module, name, fault, complaint):
    monkeypatch.setattr(module, name, fault)
    with pytest.raises(AssertionError, match=complaint):
        explore(200, phases=[Phase.generate], report_multiple_bugs=False)
