from uuid import uuid4

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.shortcuts import redirect, render

from motive_django import Refused, services
from testproject.expenses.charts import ApproveAsFinance, ApproveAsManager, Expense, Reassign, Reject, Submit
from testproject.expenses.forms import ClaimForm, ManagerForm
from testproject.expenses.models import Payout
from testproject.pages import fire, load_or_404

SHOWN = 50


@login_required
def index(request):
    form = ClaimForm(request.POST or None)
    if form.is_valid():
        request_id = request.POST.get("request_id")
        try:
            with transaction.atomic():
                id = services.start(Expense, actor=request.user, request_id=request_id).id
                submit = Submit(**form.cleaned_data)
                services.advance(Expense, id, submit, actor=request.user, request_id=f"submit-{request_id}")
            return redirect("expenses:claim", id)
        except Refused as refusal:
            form.add_error(None, refusal.errors if "manager" in refusal.errors else refusal.detail)
    lists = {
        "Waiting for me": _readable(services.inbox(request.user, Expense)),
        "All that I can see": _readable(services.instances(Expense, actor=request.user)),
    }
    return render(request, "expenses/index.html", {"lists": lists, "form": form, "request_id": uuid4()})


@login_required
def claim(request, id):
    user, snapshot = request.user, load_or_404(request, Expense, id)
    if request.method == "POST":
        fire(request, Expense, id, [ApproveAsManager, ApproveAsFinance, Reassign, Reject])
        return redirect("expenses:claim", id)
    context = {
        "claim": snapshot,
        "commands": {command.name: command for command in services.commands(Expense, id, actor=user)},
        "waiting": services.assignees(Expense, id, actor=user),
        "history": services.history(Expense, id, actor=user),
        "payout": Payout.objects.filter(expense=id).first(),
        "form": ManagerForm(),
        "request_id": uuid4(),
    }
    return render(request, "expenses/claim.html", context)


def _readable(rows):
    return [one for one in services.snapshots(Expense, rows[:SHOWN]) if not isinstance(one, Refused)]
