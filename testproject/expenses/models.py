from django.db import models


class Payout(models.Model):
    """Stands for the bank. The unique key makes a second delivery of the same intent harmless."""

    key = models.CharField(max_length=100, unique=True)
    expense = models.CharField(max_length=200, db_index=True)
    amount = models.DecimalField(max_digits=8, decimal_places=2)
