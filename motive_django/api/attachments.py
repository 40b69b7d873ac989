"""The endpoints that upload, download and remove attachments."""

from typing import Any

from django.http import FileResponse
from rest_framework.decorators import action
from rest_framework.exceptions import ParseError
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from motive_django import services
from motive_django.api import bodies
from motive_django.api.viewsets import ChartViewSet
from motive_django.chart.errors import Refused
from motive_django.web.downloads import download as download
from motive_django.web.uploads import keep_file_names

ONE_FILE = "Send one file, as multipart/form-data."


class UploadParser(MultiPartParser):
    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        keep_file_names(parser_context["request"])
        try:
            return super().parse(stream, media_type, parser_context)
        except ParseError as error:
            raise Refused("malformed", errors={"file": ONE_FILE}) from error


class FilesViewSet(ChartViewSet):
    """A chart's endpoints, and those of its attachments."""

    @action(["post"], detail=True, url_path="files/(?P<field>[^/]+)", parser_classes=[UploadParser])
    def attach(self, request: Request, id: str, field: str, **kwargs: Any) -> Response:
        actor = self.actor  # someone who is not logged in is refused before the body is read
        token = bodies.if_match(request)
        files = request.FILES.getlist("file")
        if len(files) != 1:
            raise Refused("malformed", errors={"file": ONE_FILE})
        options = {name: request.POST.get(name) for name in ("replace", "row")}
        attached = services.attach(self.chart, id, field, files[0], actor=actor, token=token, **options)
        return self._snapshot_response(attached)

    @action(["get"], detail=True, url_path="files/(?P<field>[^/]+)/(?P<key>[^/]+)")
    def file(self, request: Request, id: str, key: str, **kwargs: Any) -> FileResponse:
        return download(services.open_attachment(self.chart, id, key, actor=self.actor))

    @file.mapping.delete
    def detach(self, request: Request, id: str, field: str, key: str, **kwargs: Any) -> Response:
        detached = services.detach(self.chart, id, field, key, actor=self.actor, token=bodies.if_match(request))
        return self._snapshot_response(detached)
