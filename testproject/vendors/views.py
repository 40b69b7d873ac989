from django.contrib.auth.decorators import login_required
from django.shortcuts import redirect, render
from django.urls import reverse

from motive_django import Role
from motive_django.api.attachments import FilesViewSet
from motive_django.views import ChartListView, ChartView, InboxView
from testproject.vendors.charts import Onboarding
from testproject.vendors.models import Organisation, Vendor
from testproject.vendors.roles import memberships, tenant_of


class InOrganisation:
    chart = Onboarding

    def get_tenant(self):
        organisation = Organisation.objects.filter(slug=self.kwargs["org"]).first()
        # An organisation that does not exist looks like one that the caller is no member of.
        return tenant_of(organisation.pk) if organisation else Role("nobody")


class Api(InOrganisation, FilesViewSet): ...


class Pages(InOrganisation):
    base_template = "base.html"

    def get_context_data(self, **context):
        root = reverse("vendors", args=[self.kwargs["org"]])
        links = [("Applications", root), ("Waiting for you", f"{root}inbox/"), ("Vendors", f"{root}published/")]
        return super().get_context_data(links=links, **context)


class Applications(Pages, ChartListView):
    heading = "Applications"


class Inbox(Pages, InboxView): ...


class Application(Pages, ChartView):
    template_name = "vendors/application.html"
    api = "vendor-detail"
    forms = {"SendBack": None}
    history = True


class Published(Pages, ChartListView):
    """The vendors that were accepted. Changing one starts an application, which goes through review again."""

    template_name = "vendors/published.html"

    def vendors(self):
        is_member = self.actor.holds(self.tenant)
        return Vendor.objects.filter(organisation__slug=self.kwargs["org"]).order_by("name") if is_member else ()

    def post(self, request, org):
        context = {"vendor": request.POST.get("vendor")}
        return redirect(f"../{self.start_instance(context=context, request_id=request.POST.get('nonce')).id}/")


@login_required
def index(request):
    organisations = Organisation.objects.filter(membership__in=memberships().filter(user=request.user)).distinct()
    return render(request, "vendors/index.html", {"organisations": organisations})
