from django.conf import settings
from django.db import models

from motive_django.models import ProjectionModel


class Organisation(models.Model):
    slug = models.SlugField(unique=True)
    name = models.CharField(max_length=100)

    def __str__(self) -> str:
        return self.name


class Membership(models.Model):
    class Team(models.TextChoices):
        STAFF = "staff"
        FINANCE = "finance"

    organisation = models.ForeignKey(Organisation, models.CASCADE)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    team = models.CharField(max_length=20, choices=Team, blank=True)
    until = models.DateTimeField(null=True, blank=True, help_text="For a deputy, who stands in for a while.")


class VendorRow(ProjectionModel):
    """What reviewers find an application by."""

    name = models.CharField(max_length=100, null=True, db_index=True)
    country = models.CharField(max_length=2, null=True, db_index=True)
    amount = models.DecimalField(max_digits=12, decimal_places=2, null=True, db_index=True)
