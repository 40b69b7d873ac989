"""The webhook and the browser's return both report a redirected payment. The first to arrive settles it."""

from django.shortcuts import redirect
from rest_framework.decorators import action

import motive_django as motive
from motive_django import services
from motive_django.api import ChartViewSet
from motive_django.views import ChartView
from testproject import gateway
from testproject.cards import CardForm
from testproject.checkout.charts import Checkout, Settled
from testproject.checkout.forms import cart_form
from testproject.payments import gateway_webhook


def settle(service, payment):
    """Every report of one payment has the same request id, so only the first is applied."""
    event = Settled(payment=payment["id"], paid=payment["status"] == "paid")
    ref = motive.Ref(payment["reference"])
    service(Checkout, ref, event, actor=motive.SYSTEM, request_id=f"settled:{payment['id']}")


@gateway_webhook
def webhook(payment):
    # The send that made the payment may not have committed yet, and until then only `enqueue` is accepted.
    settle(services.enqueue, payment)


def settle_if_decided(id, actor):
    """The browser is back from the gateway. It is not trusted, so ask the gateway for the outcome."""
    draft = services.load(Checkout, id, actor=actor)
    if draft.state == ("Pending",):
        payment = gateway.Client().payment(draft.context.payment)
        if payment["status"] != "pending":
            settle(services.advance, payment)


class CheckoutViewSet(ChartViewSet):
    chart = Checkout

    @action(["post"], detail=True)
    def returned(self, request, id):
        settle_if_decided(id, self.actor)
        return self.retrieve(request, id)


class CheckoutView(ChartView):
    template_name = "checkout/step.html"
    forms = {"Choose": cart_form, "Pay": CardForm}

    def post(self, request, id):
        response = super().post(request, id=id)
        pay_at = request.POST.get("command") == "Pay" and services.load(Checkout, id, actor=self.actor).context.pay_at
        return redirect(pay_at) if pay_at else response


class ReturnView(ChartView):
    http_method_names = ["get"]

    def get(self, request, id):
        settle_if_decided(id, self.actor)
        return redirect("../")
