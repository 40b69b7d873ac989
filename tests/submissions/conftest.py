import pytest

from testproject.vendors.models import Organisation, Vendor
from tests.support.chromium import log_in_as, window  # noqa: F401
from tests.views.conftest import begin_with, browser, media, serve  # noqa: F401


@pytest.fixture
def charged():
    return []


@pytest.fixture
def hall(db):
    """A row with a price."""
    return Vendor.objects.create(organisation=Organisation.objects.create(slug="o"), name="Hall", amount=20)
