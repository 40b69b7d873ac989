"""`python -m testproject` is this site's manage.py."""

from django.core.management import execute_from_command_line

execute_from_command_line()
