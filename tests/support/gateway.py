"""The fake payment gateway as a process of its own.

with Gateway(honours_keys=False) as gateway:
    gateway.client.charge("9.99", key="k")  # other processes need GATEWAY_URL=gateway.url
    gateway.stop()  # connections are refused
    gateway.start()  # the same port and log
    assert len(gateway.charges()) == 1
"""

import sys

from testproject import gateway
from tests.support.servers import HOST, _Server


class Gateway(_Server):
    def __init__(self, *, honours_keys=True, delay=0):
        super().__init__()
        self.options = ["--delay", str(delay), *([] if honours_keys else ["--ignore-keys"])]
        self.url = f"http://{HOST}:{self.port}"
        self.client = gateway.Client(self.url)

    def payments(self, reference=None):
        """Every payment in the log, or those with this reference. It can be read while the gateway is down."""
        found = gateway.read_log(self.directory / "payments.jsonl").values()
        return [payment for payment in found if reference in (None, payment["reference"])]

    def charges(self, reference=None):
        """The payments that took money."""
        return [payment for payment in self.payments(reference) if payment["status"] == "paid"]

    def _process_options(self):
        return {}

    def _command(self):
        # Isolated, so that the site's modules beside it hide none of the standard library's.
        program = [sys.executable, "-I", gateway.__file__]
        return [*program, "--port", str(self.port), "--log", "payments.jsonl", *self.options]
