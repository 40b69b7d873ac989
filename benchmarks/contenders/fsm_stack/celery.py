from django_celery_outbox import OutboxCelery

from benchmarks.jobs import mark

app = OutboxCelery("benchmarks")
app.config_from_object("django.conf:settings", namespace="CELERY")
handle = app.task(mark, name="handle", ignore_result=True)
