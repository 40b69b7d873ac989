"""A project with a replica, django-money, django-taggit and django-modeltranslation.

Those apps patch Django, so these tests have a process of their own, which `tests/test_catalogue.py` starts. By hand:

    pytest --ds=tests.catalogue.settings tests/catalogue
"""
