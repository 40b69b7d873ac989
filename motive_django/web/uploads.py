"""Reading uploads with their names whole. Django takes out joiners and wide spaces, which some languages need."""

from contextlib import suppress
from html import unescape
from typing import Any

from django.core.files.uploadhandler import FileUploadHandler
from django.http.multipartparser import MultiPartParser

from motive_django.services.attachments import clean_name


def keep_file_names(request: Any) -> None:
    """Call this before the body is read."""
    with suppress(AttributeError):  # a middleware has read it already, so Django's names stand
        request.upload_handlers.insert(0, _Handler(request))


class _Handler(FileUploadHandler):
    def handle_raw_input(
        self, input_data: Any, META: Any, content_length: int, boundary: Any, encoding: str | None = None
    ) -> Any:
        request: Any = self.request
        others = [handler for handler in request.upload_handlers if handler is not self]
        return _Parser(META, input_data, others, encoding).parse()


class _Parser(MultiPartParser):
    # No documented hook sees a name before it is changed. If Django stops calling this, its own names stand.
    def sanitize_file_name(self, file_name: str) -> str:
        return clean_name(unescape(file_name))
