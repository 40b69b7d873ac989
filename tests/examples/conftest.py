import pytest

from tests.support.chromium import log_in_as, window  # noqa: F401
from tests.support.gateway import Gateway


@pytest.fixture(scope="package")
def running_gateway():
    with Gateway() as gateway:
        yield gateway


@pytest.fixture
def gateway(running_gateway, monkeypatch):
    monkeypatch.setenv("GATEWAY_URL", running_gateway.url)
    return running_gateway
