import motive_django as motive
from motive_django import services
from testproject.payments import gateway_webhook
from testproject.subscriptions.charts import Subscription, outcome


@gateway_webhook
def webhook(payment):
    """A report that comes during the charge waits in the mailbox. The request id makes a second one harmless."""
    ref, request_id = motive.Ref(payment["reference"]), f"settled:{payment['id']}"
    services.enqueue(Subscription, ref, outcome(payment), actor=motive.SYSTEM, request_id=request_id)
