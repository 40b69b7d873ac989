from datetime import datetime

from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from motive_django import Actor, services
from motive_django.api import ChartViewSet
from tests.chaos.charts import CHARTS
from tests.chaos.charts.work import Add


def principal(request):
    return Actor(request.headers.get("Customer"))


class WithMailbox(ChartViewSet):
    @action(["post"], detail=True)
    def enqueue(self, request, id):
        body = request.data
        event, at = Add(**body["data"]), datetime.fromisoformat(body["at"])
        services.enqueue(self.chart, id, event, actor=self.actor, request_id=body["request_id"], at=at)
        return Response({})


router = SimpleRouter()
for name, chart in CHARTS.items():
    router.register(name, WithMailbox.for_chart(chart), basename=name)
urlpatterns = router.urls
