"""Each rule about the scenes of the chaos run passes sound evidence, and fails when one fact in it is changed."""

from datetime import UTC, datetime
from types import SimpleNamespace as Row

import pytest

from motive_django import Refused
from tests.chaos.rules import blockages, erasure, versions

pytestmark = pytest.mark.once


def kinds(rule, **evidence):
    return sorted(kind for kind, _example in rule(Row(**evidence)))


def step(at, event="", to_state=""):
    return Row(at=datetime.fromtimestamp(at, UTC), event=event, to_state=to_state)


def test_work_counts_as_independent_only_if_it_began_and_ended_during_the_blockage():
    def judge(began=11, handler=12, timer=12, effect=12):
        return kinds(
            blockages.independence,
            blockages=[{"cause": "a lock", "since": 10, "until": 20}],
            probes=[
                {"what": "handler", "began": began, "at": handler},
                {"what": "effect", "began": began, "at": effect},
            ],
            heads={"p": Row(chart="probe")},
            contexts={"p": {"began": began}},
            diaries={"p": [step(began, to_state="Waiting"), step(timer, to_state="Rung")]},
        )

    assert judge() == []
    assert judge(handler=21) == ["handlers stopped by a lock"]
    assert judge(timer=21) == ["timers stopped by a lock"]
    assert judge(effect=21) == ["effects stopped by a lock"]
    assert len(judge(began=9)) == 3


def test_a_clock_must_end_in_its_head_its_subject_and_its_projection():
    def judge(state="Stopped", status="Stopped", ticks=blockages.TICKS):
        return kinds(
            blockages.clocks,
            instances=[Row(chart="clock", id="c", number=1, state=state)],
            towers=[Row(id="c", status=status)],
            dials=[Row(instance_id=1, ticks=ticks)],
        )

    assert judge() == []
    assert judge(state="Ticking") == judge(status="Ticking") == judge(ticks=1) == ["clock did not run to its end"]


def test_each_draft_of_an_erased_guest_is_either_gone_or_the_heirs():
    def judge(*, is_erased=True, **owners):
        race = {"drafts": ["moved", "other"], "heir": "heir", "moved": ["moved"], "is_erased": is_erased}
        return kinds(erasure.races, races=[race], heads={id: Row(owner=owner) for id, owner in owners.items()})

    assert judge(moved="heir") == []
    assert judge(moved="heir", other="guest", is_erased=False) == []
    assert judge() == ["draft both handed over and erased"]
    assert judge(moved="heir", other="guest") == ["draft outlived its owner's erasure"]
    assert judge(moved="heir", other="heir") == ["hand-over and its report disagree"]
    assert judge(moved="guest", is_erased=False) == ["hand-over and its report disagree"]


def test_a_pledge_hears_its_backer_once_and_before_a_later_deadline():
    def judge(pledge="Withdrawn", backer="Gone", answered_at=1, heard=1):
        return kinds(
            versions.pledges,
            instances=[
                Row(chart="pledge", id="p", ref="ref", state=pledge),
                Row(chart="backer", id="b", parent="ref", state=backer),
            ],
            operations=[{"id": "b", "at": answered_at, "answers": ["ok"]}],
            diaries={"p": [step(0, "start"), *[step(3, "Withdraw")] * heard], "b": [step(1, "Cancel")]},
        )

    assert judge() == []
    assert judge(pledge="Charged", answered_at=versions.PLEDGE_SECONDS + 1) == []
    assert judge(pledge="Charged") == ["timer overtook a newer event"]
    assert judge(heard=0) == judge(heard=2) == ["newer event not applied once"]
    assert judge(pledge="Open") == judge(backer="Leaving") == ["timer lost between versions"]


def test_an_old_worker_neither_takes_newer_work_nor_fails_on_it():
    def judge(written_by=versions.OLD, recorded="OperationalError", logged="connection lost"):
        return kinds(
            versions.skipping,
            attempts=[{"name": "Farewell", "written_by": written_by, "read_by": versions.OLD}],
            failures=[Row(chart="pledge", kind="message-failed", ref="ref", detail=recorded)],
            exceptions=[{"text": logged, "trace": ""}],
        )

    refusal = Refused("version-mismatch")
    assert judge() == []
    assert judge(written_by=versions.NEW) == ["old worker took newer work"]
    assert judge(recorded=f"Refused: {refusal}") == judge(logged=str(refusal)) == ["failed for being too new"]
