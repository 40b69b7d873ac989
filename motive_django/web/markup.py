"""An answer's words for JSON and mail, whose readers cannot tell which text was marked safe."""

from html import unescape

from django.utils.html import strip_tags
from django.utils.safestring import SafeData


def plain_text(text: str) -> str:
    """Only a text that is marked safe is HTML."""
    return unescape(strip_tags(text)) if isinstance(text, SafeData) else text
