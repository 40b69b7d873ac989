"""The page of one instance. It has one URL, which always shows the present step."""

from typing import Any

from django.core.exceptions import ValidationError
from django.forms import Media
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.urls import reverse
from django.utils.translation import gettext as _

from motive_django import services
from motive_django.api import problems, responses
from motive_django.api.attachments import download
from motive_django.chart.compiler.nodes import Node
from motive_django.chart.definition.snapshot import Snapshot
from motive_django.chart.definition.step import Step
from motive_django.chart.errors import Refused
from motive_django.chart.fold.rehearsal import Option
from motive_django.chart.fold.run import Run
from motive_django.forms.pages import uploads
from motive_django.services.step import locking
from motive_django.services.step.locking import DatabaseHost
from motive_django.views.base import BaseView
from motive_django.views.posted import Edits, Shown
from motive_django.views.sheets import Sheet, pages_of, route


class ChartView(BaseView):
    template_name = "motive_django/step.html"
    api: str | None = None  # the name of the chart's detail route; with it, the page saves as a person types

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:  # type: ignore[override]
        if "file" in request.GET:
            return download(services.open_attachment(self.chart, kwargs["id"], request.GET["file"], actor=self.actor))
        return self.render_to_response(self._describe(self._load(), None, {}))

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        snapshot, unsaved = self._load(), Edits()
        try:
            shown = Shown.posted(request, snapshot)
            if "discard" in request.POST:
                services.discard(self.chart, snapshot.id, actor=self.actor)
                return HttpResponseRedirect("../")
            # Input is saved even when it comes from an old page. Only the command needs a fresh one.
            nodes = [node for node in self.machine.ordered if node.name in shown.states and node.ancestors]
            sheets = self._sheets(self._step(snapshot), nodes) if shown.base is not None else []
            unsaved = edits = shown.edits(request, sheets)
            if edits:
                snapshot = services.autosave(
                    self.chart, snapshot.id, actor=self.actor, context=edits, base=shown.base_of(edits)
                )
            unsaved = {}
            snapshot = self._attach(snapshot, sheets)
            if "command" in request.POST:
                self._fire(snapshot, request.POST["command"], shown, edits)
        except Refused as refusal:
            if refusal.code == "unauthenticated":
                raise  # `dispatch` sends the person to the login page
            # The second click of a double one finds the first at work. The page then waits for it.
            if refusal.code != "effect-in-progress" or unsaved:
                problem = problems.of(refusal, conditional=False)
                context = self._describe(self._load(), problem, unsaved)
                return self.render_to_response(context, status=problem["status"])
        return HttpResponseRedirect(request.get_full_path())

    def _load(self) -> Snapshot[Any]:
        return services.load(self.chart, self.kwargs["id"], actor=self.actor)

    def _attach(self, snapshot: Snapshot[Any], sheets: list[Sheet]) -> Snapshot[Any]:
        if "detach" in self.request.POST:
            field, _colon, key = self.request.POST["detach"].partition(":")
            snapshot = services.detach(self.chart, snapshot.id, field, key, actor=self.actor)
        for sheet in sheets:
            for name, file in sheet.uploaded(self.request):
                try:
                    sheet.form.fields[name].clean(file)
                    snapshot = services.attach(self.chart, snapshot.id, name, file, actor=self.actor)
                except ValidationError as error:
                    raise Refused("invalid-input", errors={f"{sheet.field}.{name}": error.messages}) from error
                except Refused as refusal:
                    refusal.errors = {f"{sheet.field}.{path}": texts for path, texts in refusal.errors.items()}
                    raise
        return snapshot

    def _fire(self, snapshot: Snapshot[Any], name: str, shown: Shown, edits: Edits) -> None:
        if name not in self.machine.events or not self._takes_no_data(name):
            raise Refused("unknown-event")
        effect = any(option.effect for option in self._options(snapshot) if option.name == name)
        fresh = shown.states == self._active(snapshot)
        if effect or shown.base is None:  # a person pays for, or agrees to, what they were shown
            fresh = fresh and shown.holds(self._visible(snapshot), edits)
        # No token is ever blank, so an old page gets a replay if it was posted before, and else a conflict.
        token, request_id = snapshot.token if fresh else "", f"{shown.nonce}:{name}"
        fire = services.send if effect else services.advance
        fire(self.chart, snapshot.id, self.machine.events[name](), actor=self.actor, token=token, request_id=request_id)

    def _describe(self, snapshot: Snapshot[Any], problem: dict[str, Any] | None, unsaved: Edits) -> dict[str, Any]:
        step, active, errors = self._step(snapshot), self._active(snapshot), problem["errors"] if problem else {}
        config, owns = self.machine.config(snapshot.state, snapshot.memory), snapshot.owner == self.actor
        sheets = self._sheets(step, config.nodes, unsaved) if owns and not config.read_only else []
        way = {node.name: self._sheets(step, [node]) for node in route(self.machine, step)}
        places = self._places(way, active)
        return self.get_context_data(
            snapshot=snapshot,
            owns=owns,
            sealed=config.read_only,
            hold=snapshot.hold and _(Refused(snapshot.hold).detail),
            title=", ".join(str(self.label(name)) for name in snapshot.state),
            steps=[{"label": self.label(name), "current": name in active} for name in way],
            rows=[row for sheet in sheets for row in sheet.rows(errors)],
            media=sum((sheet.form.media for sheet in sheets), Media()),
            summary=[
                {"label": self.label(name), "answers": [answer for sheet in found for answer in sheet.answers()]}
                for name, found in way.items()
                if found and not sheets
            ],
            commands=[
                {"name": option.name, "label": self.label(option.name), "effect": option.effect}
                for option in self._options(snapshot)
                if option.code != "forbidden" and not snapshot.hold and self._takes_no_data(option.name)
            ],
            problem=problem,
            errors=[(places.get(path, ""), text) for path, texts in errors.items() for text in texts],
            unsaved=[
                (places.get(f"{field}.{name}", name), value, getattr(snapshot.context, field).get(name, ""))
                for field, values in unsaved.items()
                for name, value in values.items()
            ],
            shown=Shown.inputs(snapshot, active, self._visible(snapshot), sheets),
            # The script would replace unsaved input with what is stored.
            client=self._client(snapshot, places) if self.api and owns and not unsaved else None,
        )

    def _places(self, way: dict[str, list[Sheet]], active: list[str]) -> dict[str, str]:
        """Words for each path that an error can name."""
        places = {}
        for name, sheets in way.items():
            for sheet in sheets:
                places[sheet.field] = "" if name in active else str(self.label(name))
                for bound in sheet.form:
                    words = (places[sheet.field], str(bound.label))
                    places[f"{sheet.field}.{bound.name}"] = ", ".join(filter(None, words))
        return places

    def _client(self, snapshot: Snapshot[Any], places: dict[str, str]) -> dict[str, Any]:
        answer = responses.snapshot(self.machine, snapshot, self.actor)
        url = reverse(self.api, kwargs=self.kwargs)
        return {"url": url, "actor": self.actor.key, "snapshot": answer, "places": places}

    def _step(self, snapshot: Snapshot[Any]) -> Step:
        site = DatabaseHost(self.machine, snapshot.id, snapshot.ref)
        return Run(self.machine, snapshot, self.actor, None, site).step(self.machine.root)

    def _sheets(self, step: Step, nodes: list[Node], typed: Edits | None = None) -> list[Sheet]:
        pages = dict.fromkeys(page for node in nodes for page in pages_of(node))
        sheets = (Sheet(page, step, (typed or {}).get(page.field)) for page in pages if page.applies(step))
        return [sheet for sheet in sheets if self.machine.hidden.isdisjoint([sheet.field, *uploads(sheet.form)])]

    def _active(self, snapshot: Snapshot[Any]) -> list[str]:
        return [node.name for node in self.machine.config(snapshot.state, snapshot.memory).nodes if node.ancestors]

    def _visible(self, snapshot: Snapshot[Any]) -> dict[str, Any]:
        return {name: value for name, value in snapshot.context if name not in self.machine.hidden}

    def _options(self, snapshot: Snapshot[Any]) -> list[Option]:
        return locking.commands_of(self.chart, snapshot, self.actor)

    def _takes_no_data(self, name: str) -> bool:
        return not any(field.is_required() for field in self.machine.events[name].model_fields.values())
