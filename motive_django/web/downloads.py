"""An attachment as a response."""

from django.core.files import File
from django.http import FileResponse

BINARY_TYPE = "application/octet-stream"


def download(file: "File[bytes]") -> FileResponse:
    """A response that a browser saves and never displays, whatever the type of the file."""
    headers = {"X-Content-Type-Options": "nosniff", "Content-Security-Policy": "sandbox", "Cache-Control": "no-store"}
    name = file.name or ""
    return FileResponse(file.file, as_attachment=True, filename=name, content_type=BINARY_TYPE, headers=headers)
