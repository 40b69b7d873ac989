from uuid import uuid4

from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.forms import modelform_factory
from django.shortcuts import get_object_or_404, redirect, render

from motive_django import SYSTEM, Actor, services
from testproject.orders.charts import Cancel, Confirm, Fulfilment, Invoice, Pack, Ship
from testproject.orders.models import Order
from testproject.pages import fire, load_or_404

SHOWN = 50
OrderForm = modelform_factory(Order, fields=["item", "address"])
AddressForm = modelform_factory(Order, fields=["address"])


@login_required
def index(request):
    form = OrderForm(request.POST or None, instance=Order(customer=request.user))
    if form.is_valid():
        with transaction.atomic():
            services.start(Fulfilment, form.save().pk, actor=SYSTEM, owner=request.user)
        return redirect("orders:order", form.instance.pk)
    orders = Order.objects.select_related("customer").order_by("-pk")
    if not Fulfilment.can_view(Actor.of(request.user)):
        orders = orders.filter(customer=request.user)
    if (status := request.GET.get("status")) in Order.Status.values:
        orders = orders.filter(status=status)
    return render(
        request, "orders/index.html", {"orders": orders[:SHOWN], "statuses": Order.Status.choices, "form": form}
    )


@login_required
def order(request, id):
    snapshot = load_or_404(request, Fulfilment, id)
    if "command" in request.POST:
        fire(request, Fulfilment, id, [Confirm, Cancel, Pack, Invoice, Ship])
        return redirect("orders:order", id)
    form = AddressForm(request.POST or None, instance=get_object_or_404(Order, pk=id))
    if form.is_valid():
        form.save()  # An ordinary save cannot undo a step that was taken since the row was read.
        return redirect("orders:order", id)
    context = {
        "order": form.instance,
        "snapshot": snapshot,
        "commands": services.commands(Fulfilment, id, actor=request.user),
        "history": services.history(Fulfilment, id, actor=request.user),
        "form": form,
        "request_id": uuid4(),
    }
    return render(request, "orders/order.html", context)
