"""Charts that tests share with the workers and servers that they start. Every module here is imported."""

import os
from importlib import import_module
from pkgutil import iter_modules

for module in iter_modules(__path__):
    import_module(f"{__name__}.{module.name}")
if "DEPOT" in os.environ:
    import_module("tests.app.depot")
