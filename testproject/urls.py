from django.conf import settings
from django.contrib import admin
from django.contrib.auth.views import LoginView, LogoutView
from django.urls import include, path
from django.views.generic import TemplateView

from motive_django.api import ready
from testproject.vendors.urls import in_organisation

SERVED = [name for name in settings.EXAMPLES if (settings.BASE_DIR / name / "urls.py").exists()]

urlpatterns = [
    path("", TemplateView.as_view(template_name="home.html", extra_context={"examples": SERVED})),
    path("admin/", admin.site.urls),
    path("accounts/login/", LoginView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("ready/", ready),
    path("o/<slug:org>/", include(in_organisation)),
    *(path(f"{name}/", include(f"testproject.{name}.urls")) for name in SERVED),
]
