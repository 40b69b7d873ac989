from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, JsonResponse
from django.views.decorators.cache import never_cache

from motive_django.api.atomicity import outside_transactions
from motive_django.services.workers.health import why_unready


@login_not_required  # a load balancer takes the redirect to a login page for a success
@outside_transactions
@never_cache
def ready(request: HttpRequest) -> JsonResponse:
    """The readiness probe: 200 or 503. Anyone may ask, so it does not say why."""
    is_ready = why_unready() is None
    return JsonResponse({"ready": is_ready}, status=200 if is_ready else 503)
