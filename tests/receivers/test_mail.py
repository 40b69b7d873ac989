"""The delivery page's mail handler, against a real SMTP server that fails part-way through the recipients."""

from datetime import timedelta

import pytest
from django.core import mail

from motive_django import services
from motive_django.testing import drain, fast_forward
from tests.receivers.smtp import addresses, serving
from tests.test_docs import ROOT, run_examples

WEEK = timedelta(days=7)  # longer than all the retries


@pytest.fixture
def page(transactional_db, alice, monkeypatch):
    return run_examples(ROOT / "docs/building/delivery.md", monkeypatch, until="Many slow calls at once", alice=alice)


@pytest.fixture
def mailboxes(page, settings):
    """It follows `page`, so that the mail of the page's first example stays in memory."""
    with serving(settings) as mailboxes:
        yield mailboxes


@pytest.fixture
def invite(page, mailboxes, alice):
    """Invite people, make each first attempt, and give a function for the party's status."""

    def invite(*names):
        services.start(page.Party, 1, actor=alice)
        services.advance(page.Party, 1, page.Invite(addresses=addresses(*names)), actor=alice)
        drain()
        return lambda: services.status(page.Party, 1, actor=alice)

    return invite


def test_a_failure_part_way_leaves_nobody_out_and_mails_nobody_twice(invite, mailboxes):
    status = invite("first", "busy", "cut-before-data", "last")
    assert (mailboxes.counts(), status()) == ({"first": 1, "last": 1}, "recovering")
    with fast_forward(WEEK):
        assert (mailboxes.counts(), status()) == ({"first": 1, "busy": 1, "cut-before-data": 1, "last": 1}, "running")
    assert len({message_id for (message_id,) in mailboxes.message_ids.values()}) == 4


def test_a_mail_that_was_taken_but_not_confirmed_repeats_with_its_message_id(invite, mailboxes):
    invite("first", "cut-after-data", "last")
    with fast_forward(WEEK):
        assert mailboxes.counts() == {"first": 1, "cut-after-data": 2, "last": 1}
    assert len(set(mailboxes.message_ids["cut-after-data"])) == 1


def test_an_address_that_is_always_refused_waits_for_an_operator(invite, mailboxes):
    status = invite("first", "unknown", "last")
    with fast_forward(WEEK):
        assert (mailboxes.counts(), status()) == ({"first": 1, "last": 1}, "faulted")


def test_one_message_to_everyone_loses_those_who_are_refused(mailboxes):
    """The reason that the page gives for its pattern."""
    assert mail.send_mail("Invitation", "Please come.", None, addresses("first", "busy", "last")) == 1
    assert mailboxes.counts() == {"first": 1, "last": 1}
