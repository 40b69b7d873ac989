from django.contrib.auth.decorators import login_required
from django.shortcuts import render

from motive_django import Role
from motive_django.api.attachments import FilesViewSet
from motive_django.views import ChartListView, ChartView
from testproject.vendors.charts import Onboarding
from testproject.vendors.models import Organisation
from testproject.vendors.roles import memberships, tenant_of


class InOrganisation:
    chart = Onboarding
    base_template = "base.html"

    def get_tenant(self):
        organisation = Organisation.objects.filter(slug=self.kwargs["org"]).first()
        # An organisation that does not exist looks like one that the caller is no member of.
        return tenant_of(organisation.pk) if organisation else Role("nobody")


class Api(InOrganisation, FilesViewSet): ...


class Applications(InOrganisation, ChartListView): ...


class Application(InOrganisation, ChartView):
    api = "vendor-detail"


@login_required
def index(request):
    organisations = Organisation.objects.filter(membership__in=memberships().filter(user=request.user)).distinct()
    return render(request, "vendors/index.html", {"organisations": organisations})
