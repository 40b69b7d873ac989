from django.db import models
from djmoney.models.fields import MoneyField
from taggit.managers import TaggableManager


class Named(models.Model):
    name = models.CharField(max_length=20)

    class Meta:
        abstract = True
        ordering = ["pk"]

    def __str__(self):
        return self.name


class Shop(Named):
    pass


class Colour(Named):
    pass


class Product(Named):
    shop = models.ForeignKey(Shop, models.CASCADE)
    code = models.CharField(max_length=20, null=True, blank=True, unique=True)
    shelf = models.IntegerField(null=True, blank=True)
    kind = models.CharField(max_length=10, choices={"chair": "Chair", "other": "Other"}, default="chair")
    other = models.CharField(max_length=20, blank=True, default="unknown")
    notes = models.TextField(blank=True)
    is_sold = models.BooleanField(default=True)
    why_not_sold = models.CharField(max_length=20, blank=True)
    weight = models.DecimalField(max_digits=8, decimal_places=2, null=True, blank=True)
    since = models.DateField(null=True, blank=True)
    checked_at = models.DateTimeField(null=True, blank=True)
    saved_at = models.DateTimeField(auto_now=True)
    manual = models.FileField(blank=True)
    details = models.JSONField(default=dict, null=True, blank=True)
    price = MoneyField(max_digits=8, decimal_places=2, default_currency="EUR", default=5)
    deposit = MoneyField(
        max_digits=8, decimal_places=2, default_currency="EUR", null=True, blank=True, currency_field_name="held_in"
    )
    trim = models.ForeignKey(Colour, models.SET_NULL, null=True, blank=True, related_name="+")
    colours = models.ManyToManyField(Colour, blank=True)
    tags = TaggableManager(blank=True)

    class Meta(Named.Meta):
        constraints = [models.UniqueConstraint(fields=["shop", "shelf"], name="one_product_on_a_shelf")]

    def clean(self):
        if self.is_sold:
            self.why_not_sold = ""


class Sale(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)


class Offer(models.Model):
    product = models.ForeignKey(Product, models.RESTRICT)
