import pytest
from django.conf import settings
from django.core.management import call_command

from tests.views.conftest import begin_with, browser, media, serve  # noqa: F401

collect_ignore_glob = [] if "tests.catalogue" in settings.INSTALLED_APPS else ["*"]


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        call_command("migrate", database="replica", run_syncdb=True, verbosity=0)


@pytest.fixture
def shop(db):
    from tests.catalogue.models import Shop

    return Shop.objects.create(name="Corner")
