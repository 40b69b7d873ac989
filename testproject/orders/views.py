from uuid import uuid4

from django import forms
from django.contrib.auth.decorators import login_required
from django.db import transaction
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from motive_django import SYSTEM, Actor, services
from testproject.orders.charts import Cancel, Fulfilment, Invoice, Pack, Pay, Ship, Shipment
from testproject.orders.models import PRICES, Order, OrderLine
from testproject.pages import fire, load_or_404

SHOWN = 50
AddressForm = forms.modelform_factory(Order, fields=["address"])


class OrderForm(AddressForm):
    items = forms.MultipleChoiceField(
        choices={item: f"{item}, {price}" for item, price in PRICES.items()}, widget=forms.CheckboxSelectMultiple
    )


@login_required
def index(request):
    form = OrderForm(request.POST or None, instance=Order(customer=request.user))
    if form.is_valid():
        with transaction.atomic():
            order = form.save()
            for item in dict.fromkeys(form.cleaned_data["items"]):
                order.lines.create(item=item, price=PRICES[item])
            services.start(Fulfilment, order.pk, actor=SYSTEM, owner=request.user)
        return redirect("orders:order", order.pk)
    orders = Order.objects.select_related("customer").prefetch_related("lines").order_by("-pk")
    if not Fulfilment.can_view(Actor.of(request.user)):
        orders = orders.filter(customer=request.user)
    if (status := request.GET.get("status")) in Order.Status.values:
        orders = orders.filter(status=status)
    return render(
        request, "orders/index.html", {"orders": orders[:SHOWN], "statuses": Order.Status.choices, "form": form}
    )


@transaction.non_atomic_requests  # a send must commit its claim before it charges
@login_required
def order(request, id):
    snapshot = load_or_404(request, Fulfilment, id)
    if "command" in request.POST:
        service = services.send if request.POST["command"] == "Pay" else services.advance
        fire(request, Fulfilment, id, [Pay, Cancel, Pack, Invoice], service)
        return redirect("orders:order", id)
    form = AddressForm(request.POST or None, instance=get_object_or_404(Order, pk=id))
    if form.is_valid():
        form.save()  # An ordinary save cannot undo a step that was taken since the row was read.
        return redirect("orders:order", id)
    shipments = {child.key: child for child in services.children(Fulfilment, id, actor=request.user)}
    context = {
        "order": form.instance,
        "lines": [(line, shipments.get(str(line.pk))) for line in form.instance.lines.order_by("pk")],
        "may_ship": Shipment.can_view(Actor.of(request.user)),
        "snapshot": snapshot,
        "commands": services.commands(Fulfilment, id, actor=request.user),
        "history": services.history(Fulfilment, id, actor=request.user),
        "form": form,
        "request_id": uuid4(),
    }
    return render(request, "orders/order.html", context)


@require_POST
@login_required
def ship(request, id):
    load_or_404(request, Shipment, id)
    fire(request, Shipment, id, [Ship])
    return redirect("orders:order", OrderLine.objects.get(pk=id).order_id)
