from django_celery_outbox import OutboxCelery

from benchmarks import handlers

app = OutboxCelery("benchmarks")
app.config_from_object("django.conf:settings", namespace="CELERY")
handle = app.task(handlers.handle, name="handle", ignore_result=True)
