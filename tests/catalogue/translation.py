from modeltranslation.translator import translator

from tests.catalogue.models import Product

translator.register(Product, fields=["name"])
