"""An expense claim that its manager and someone in Finance must both approve."""

from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.mail import send_mass_mail
from pydantic import Field

import motive_django as motive
from motive_django import SYSTEM, after, assigned, done, emit, on, services
from testproject.expenses.forms import managers
from testproject.expenses.models import Payout


class Submit(motive.Command):
    purpose: str = Field(min_length=1, max_length=200)
    amount: Decimal = Field(gt=0, max_digits=8, decimal_places=2)
    manager: int  # a user's primary key, since a username can pass to someone else


class ApproveAsManager(motive.Command): ...


class ApproveAsFinance(motive.Command): ...


class Reject(motive.Command):
    reason: str = Field(min_length=1, max_length=500)


class Reassign(motive.Command):
    manager: int
    reason: str = Field(min_length=1, max_length=500)


class Overdue(motive.Event): ...


class Remind(motive.Intent):
    purpose: str


class PayOut(motive.Intent):
    amount: Decimal


class Claim(motive.Context):
    purpose: str = ""
    amount: Decimal = Decimal(0)
    manager: int | None = None
    approvers: list[str] = []
    escalated: bool = False


def another_manager(step):
    manager = managers().filter(pk=step.event.manager).first()
    if manager is None or manager == step.owner.user or motive.Actor.of(manager).key in step.context.approvers:
        raise motive.Invalid({"manager": "Choose a manager who is neither the claimant nor an approver of this claim."})
    return {"manager": manager.pk}


def or_directors(step, usual):
    return [*usual, *Group.objects.filter(name="Directors")] if step.context.escalated else usual


def approval(command, target):
    return (
        on(command, target)
        .allow(assigned)
        .assign(lambda step: {"approvers": [*step.context.approvers, step.actor.key]})
    )


def manager_by_key(state, context):
    """Version 1 held the manager's username."""
    key = User.objects.filter(username=context["manager"]).values_list("pk", flat=True).first()
    return state, context | {"manager": key}


class Expense(motive.Chart[Claim]):
    name = "expense"
    version = 2
    upgrades = {1: manager_by_key}
    shared = True
    title = lambda step: step.context.purpose

    def can_start(actor):
        return actor.user is not None

    class Draft(motive.State):
        transitions = [on(Submit, "Review").validate(another_manager).assign(lambda step: dict(step.event))]

    class Review(motive.Parallel):
        committed = True
        excluded = lambda step: [step.owner, *step.context.approvers]
        transitions = [
            done("Review", "Approved"),
            on(Reject, "Rejected").allow(assigned),
            after(timedelta(days=3)).emit(lambda step: Remind(purpose=step.context.purpose)),
            after(timedelta(days=7)).assign(lambda step: {"escalated": True}).raise_event(lambda step: Overdue()),
        ]

        class Manager(motive.State):
            class AwaitingManager(motive.State):
                def assignees(step):
                    return or_directors(step, managers().filter(pk=step.context.manager))

                transitions = [
                    approval(ApproveAsManager, "ManagerApproved"),
                    on(Reassign, "AwaitingManager").allow(assigned).validate(another_manager),
                    on(Overdue, "AwaitingManager"),  # Re-entering the state recomputes its assignees.
                ]

            class ManagerApproved(motive.Final): ...

        class Finance(motive.State):
            class AwaitingFinance(motive.State):
                def assignees(step):
                    return or_directors(step, Group.objects.filter(name="Finance"))

                transitions = [approval(ApproveAsFinance, "FinanceApproved"), on(Overdue, "AwaitingFinance")]

            class FinanceApproved(motive.Final): ...

    class Approved(motive.Final):
        entry = [emit(lambda step: PayOut(amount=step.context.amount))]

    class Rejected(motive.Final): ...


@motive.handler(Remind)
def remind(intent, delivery):
    waiting = services.assignees(Expense, delivery.id, actor=SYSTEM)
    addresses = [actor.user.email for actor in waiting if actor.user.email]
    text = f"{intent.purpose}\n\n{settings.SITE_URL}/expenses/{delivery.id}/"
    send_mass_mail(("An expense claim waits for you", text, None, [address]) for address in addresses)


@motive.handler(PayOut)
def pay_out(intent, delivery):
    Payout.objects.get_or_create(key=delivery.key, defaults={"expense": delivery.id, "amount": intent.amount})
