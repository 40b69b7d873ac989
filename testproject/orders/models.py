from django.conf import settings
from django.db import models


class Order(models.Model):
    """A model that once used django-fsm. A plain CharField has replaced its FSMField."""

    class Status(models.TextChoices):
        NEW = "new"
        PROCESSING = "processing"
        PACKED = "packed"
        READY = "ready"
        SHIPPED = "shipped"
        CANCELLED = "cancelled"

    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT)
    item = models.CharField(max_length=100)
    address = models.CharField(max_length=200, blank=True)
    tracking = models.CharField(max_length=50, blank=True)
    status = models.CharField(max_length=20, choices=Status, default=Status.NEW, db_index=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"
