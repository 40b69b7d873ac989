from motive_django import services
from motive_django.views import ChartView
from testproject.expenses.forms import ClaimForm, ReassignForm


class ClaimView(ChartView):
    template_name = "expenses/claim.html"
    forms = {"Submit": ClaimForm, "Reject": None, "Reassign": ReassignForm}
    history = True

    def waiting_for(self):
        return [actor.user for actor in services.assignees(self.chart, self.kwargs["id"], actor=self.actor)]
