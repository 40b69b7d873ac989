from django.contrib.auth.mixins import LoginRequiredMixin
from django.shortcuts import redirect
from django.views.generic import FormView

from motive_django import services
from motive_django.views import ChartView
from testproject.orders.forms import OrderForm
from testproject.orders.models import Order


class NewOrderView(LoginRequiredMixin, FormView):
    form_class, template_name = OrderForm, "orders/new.html"

    def form_valid(self, form):
        return redirect("orders:order", form.save(self.request.user).pk)


class OrderView(ChartView):
    template_name = "orders/order.html"
    forms = {"Pay": None, "ChangeAddress": None}
    history = True

    def get_context_data(self, **context):
        """The state that the page shows is the snapshot's. The row's status column may be a step ahead by now."""
        order = Order.objects.get(pk=self.kwargs["id"])
        shipments = {child.key: child for child in services.children(self.chart, order.pk, actor=self.actor)}
        lines = [(line, shipments.get(str(line.pk))) for line in order.lines.order_by("pk")]
        return super().get_context_data(address=order.address, lines=lines, **context)
