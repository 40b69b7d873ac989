"""The nonce that lets a page's script and styles load under a Content Security Policy."""

from django import template
from django.utils.html import format_html

register = template.Library()


@register.simple_tag(takes_context=True)
def motive_nonce(context: template.Context) -> str:
    """The attribute, with the nonce of Django's `csp` context processor or of django-csp. Without one it is empty."""
    # Both nonces are lazy, and count as false until they are read.
    nonce = context.get("csp_nonce")
    if nonce is None:
        nonce = getattr(getattr(context, "request", None), "csp_nonce", None)
    return "" if nonce is None else format_html(' nonce="{}"', nonce)
