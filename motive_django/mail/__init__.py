"""Actions that mail an instance's assignees or its owner."""

from motive_django.mail import assignees, sending  # noqa: F401  (they register their handlers)
from motive_django.mail.actions import mail_assignees, mail_owner

__all__ = ["mail_assignees", "mail_owner"]
