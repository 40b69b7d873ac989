"""The HTML views: the list of a person's instances, and the page of one instance."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.mixins import AccessMixin
from django.core.exceptions import PermissionDenied, ValidationError
from django.forms import Media
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.urls import reverse
from django.utils.decorators import method_decorator
from django.utils.http import urlencode
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.generic import TemplateView

from motive_django import services
from motive_django.api import bodies
from motive_django.api.attachments import download
from motive_django.api.lists import Lister, ListOptions
from motive_django.api.viewsets import ChartMixin, outside_transactions
from motive_django.chart.compiler import Node
from motive_django.chart.definition import Chart, Snapshot, Step
from motive_django.chart.errors import Refused
from motive_django.chart.fold.rehearsal import Option
from motive_django.chart.fold.run import Run
from motive_django.forms.pages import upload_fields
from motive_django.services.step import locking
from motive_django.services.step.locking import DatabaseHost
from motive_django.views.page_forms import Edits, PageForm, ShownPage, pages_of, progress_states


@method_decorator([never_cache, csrf_protect], name="dispatch")
class BaseView(ChartMixin, AccessMixin, TemplateView):
    chart: type[Chart[Any]] = None  # type: ignore[assignment]
    base_template = "motive_django/base.html"
    labels: Mapping[str, Any] = {}  # The keys are the names of states and commands.

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        # A claim, or a file's row, must be committed before the work outside the database starts.
        view = outside_transactions(super().as_view(**initkwargs))
        # PRINCIPAL decides who must log in, as in the API. LoginRequiredMiddleware knows only `request.user`.
        return login_not_required(view)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        try:
            self.actor  # noqa: B018  (This requires a login even on a subclass's page that never uses the actor.)
            if "id" in kwargs:
                self.require_tenant_of(kwargs["id"])
            return super().dispatch(request, *args, **kwargs)
        except Refused as refusal:
            if refusal.code == "unauthenticated":
                return self.handle_no_permission()
            if refusal.code == "not-found" or (refusal.code == "malformed" and "id" in refusal.errors):
                raise Http404 from refusal
            if refusal.code == "forbidden":
                raise PermissionDenied(_(refusal.detail)) from refusal
            problem = bodies.problem(refusal)
            context = {"problem": problem, "base_template": self.base_template}
            return self.response_class(request, "motive_django/problem.html", context, status=problem["status"])

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(base_template=self.base_template, nonce=uuid4().hex, **kwargs)

    def label(self, name: str) -> Any:
        return self.labels.get(name) or capfirst(camel_case_to_spaces(name))


class ChartListView(ListOptions, BaseView):
    """The instances that a person may see, and a button that starts one. Route `ChartView` at `<id>/` below it."""

    template_name = "motive_django/list.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        lister, params = Lister(self.machine, self), self.request.GET
        page, following = lister.page(params, self.actor, self.tenant, self.request)
        rows = [(row, [self.label(name) for name in row.state.split(",")]) for row in page]
        next_query = following and urlencode({**dict(params.lists()), **following}, doseq=True)
        return super().get_context_data(rows=rows, next_query=next_query, **kwargs)

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        started = self.start_instance(request_id=request.POST.get("nonce"))
        return HttpResponseRedirect(f"{started.id}/")


class ChartView(BaseView):
    """The page of one instance. It has one URL, which always shows the current step."""

    template_name = "motive_django/step.html"
    api: str | None = None  # The name of the chart's detail route. With it, the page saves as a person types.

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:  # type: ignore[override]
        if "file" in request.GET:
            return download(services.open_attachment(self.chart, kwargs["id"], request.GET["file"], actor=self.actor))
        return self.render_to_response(self._page_context(self._load(), None, {}))

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        snapshot, unsaved = self._load(), Edits()
        try:
            shown = ShownPage.from_post(request, snapshot)
            if "discard" in request.POST:
                services.discard(self.chart, snapshot.id, actor=self.actor)
                return HttpResponseRedirect("../")
            # Input is saved even if the page was out of date. Only a command needs an up-to-date page.
            nodes = [node for node in self.machine.ordered if node.name in shown.states and node.ancestors]
            page_forms = self._page_forms(self._step(snapshot), nodes) if shown.base is not None else []
            unsaved = edits = shown.edits(request, page_forms)
            if edits:
                snapshot = services.autosave(
                    self.chart, snapshot.id, actor=self.actor, context=edits, base=shown.base_of(edits)
                )
            unsaved = {}
            snapshot = self._save_files(snapshot, page_forms)
            if "command" in request.POST:
                self._fire(snapshot, request.POST["command"], shown, edits)
        except Refused as refusal:
            if refusal.code == "unauthenticated":
                raise  # `dispatch` redirects to the login page.
            # After a double click, the first click's effect is still running. Redirect to a page that waits for it.
            if refusal.code != "effect-in-progress" or unsaved:
                problem = bodies.problem(refusal)
                context = self._page_context(self._load(), problem, unsaved)
                return self.render_to_response(context, status=problem["status"])
        return HttpResponseRedirect(request.get_full_path())

    def _load(self) -> Snapshot[Any]:
        return services.load(self.chart, self.kwargs["id"], actor=self.actor)

    def _save_files(self, snapshot: Snapshot[Any], page_forms: list[PageForm]) -> Snapshot[Any]:
        if "detach" in self.request.POST:
            field, _colon, key = self.request.POST["detach"].partition(":")
            snapshot = services.detach(self.chart, snapshot.id, field, key, actor=self.actor)
        for page in page_forms:
            for name, file in page.uploaded(self.request):
                try:
                    page.form.fields[name].clean(file)
                    snapshot = services.attach(self.chart, snapshot.id, name, file, actor=self.actor)
                except ValidationError as error:
                    raise Refused("invalid-input", errors={f"{page.field}.{name}": error.messages}) from error
                except Refused as refusal:
                    refusal.errors = {f"{page.field}.{path}": texts for path, texts in refusal.errors.items()}
                    raise
        return snapshot

    def _fire(self, snapshot: Snapshot[Any], name: str, shown: ShownPage, edits: Edits) -> None:
        if name not in self.machine.events or not self._takes_no_data(name):
            raise Refused("unknown-event")
        effect = any(option.effect for option in self._commands(snapshot) if option.name == name)
        is_current = shown.states == self._active_states(snapshot)
        if effect or shown.base is None:  # A person pays for, or agrees to, only what they were shown.
            is_current = is_current and shown.matches(self._visible_fields(snapshot), edits)
        # A blank token never matches, so an outdated page is a replay if it was posted before, and else a conflict.
        token, request_id = snapshot.token if is_current else "", f"{shown.nonce}:{name}"
        fire = services.send if effect else services.advance
        fire(self.chart, snapshot.id, self.machine.events[name](), actor=self.actor, token=token, request_id=request_id)

    def _page_context(self, snapshot: Snapshot[Any], problem: dict[str, Any] | None, unsaved: Edits) -> dict[str, Any]:
        step, active, errors = self._step(snapshot), self._active_states(snapshot), problem["errors"] if problem else {}
        config, owns = self.machine.config(snapshot.state, snapshot.memory), self._is_editor(snapshot)
        page_forms = self._page_forms(step, config.nodes, unsaved) if owns and not config.read_only else []
        by_state = {node.name: self._page_forms(step, [node]) for node in progress_states(self.machine, step)}
        labels = self._path_labels(by_state, active)
        return self.get_context_data(
            snapshot=snapshot,
            owns=owns,
            read_only=config.read_only,
            hold=snapshot.hold and _(Refused(snapshot.hold).detail),
            title=", ".join(str(self.label(name)) for name in snapshot.state),
            steps=[{"label": self.label(name), "current": name in active} for name in by_state],
            rows=[row for page in page_forms for row in page.rows(errors)],
            media=sum((page.form.media for page in page_forms), Media()),
            summary=[
                {"label": self.label(name), "answers": [answer for page in found for answer in page.answers()]}
                for name, found in by_state.items()
                if found and not page_forms
            ],
            commands=[
                {"name": option.name, "label": self.label(option.name), "effect": option.effect}
                for option in self._commands(snapshot)
                if option.code != "forbidden" and not snapshot.hold and self._takes_no_data(option.name)
            ],
            problem=problem,
            errors=[(labels.get(path, ""), text) for path, texts in errors.items() for text in texts],
            unsaved=[
                (labels.get(f"{field}.{name}", name), value, getattr(snapshot.context, field).get(name, ""))
                for field, values in unsaved.items()
                for name, value in values.items()
            ],
            shown=ShownPage.hidden_inputs(snapshot, active, self._visible_fields(snapshot), page_forms),
            # The script would replace unsaved input with what is stored.
            client=self._script_options(snapshot, labels) if self.api and owns and not unsaved else None,
        )

    def _path_labels(self, by_state: dict[str, list[PageForm]], active: list[str]) -> dict[str, str]:
        """The label of each path that an error can name. A field of another step gets that step's label too."""
        labels = {}
        for name, page_forms in by_state.items():
            for page in page_forms:
                labels[page.field] = "" if name in active else str(self.label(name))
                for bound in page.form:
                    words = (labels[page.field], str(bound.label))
                    labels[f"{page.field}.{bound.name}"] = ", ".join(filter(None, words))
        return labels

    def _script_options(self, snapshot: Snapshot[Any], labels: dict[str, str]) -> dict[str, Any]:
        """The options that step.js reads."""
        body = bodies.snapshot(self.machine, snapshot, self.actor)
        url = reverse(self.api, kwargs=self.kwargs)
        return {"url": url, "actor": self.actor.key, "snapshot": body, "places": labels}

    def _is_editor(self, snapshot: Snapshot[Any]) -> bool:
        return DatabaseHost.of(self.machine, snapshot).is_editable_by(self.actor)

    def _step(self, snapshot: Snapshot[Any]) -> Step:
        host = DatabaseHost.of(self.machine, snapshot)
        return Run(self.machine, snapshot, self.actor, None, host).step(self.machine.root)

    def _page_forms(self, step: Step, nodes: list[Node], unsaved: Edits | None = None) -> list[PageForm]:
        pages = dict.fromkeys(page for node in nodes for page in pages_of(node))
        found = (PageForm(page, step, (unsaved or {}).get(page.field)) for page in pages if page.applies(step))
        return [page for page in found if self.machine.hidden.isdisjoint([page.field, *upload_fields(page.form)])]

    def _active_states(self, snapshot: Snapshot[Any]) -> list[str]:
        return [node.name for node in self.machine.config(snapshot.state, snapshot.memory).nodes if node.ancestors]

    def _visible_fields(self, snapshot: Snapshot[Any]) -> dict[str, Any]:
        return {name: value for name, value in snapshot.context if name not in self.machine.hidden}

    def _commands(self, snapshot: Snapshot[Any]) -> list[Option]:
        return locking.commands_of(self.chart, snapshot, self.actor)

    def _takes_no_data(self, name: str) -> bool:
        return not any(field.is_required() for field in self.machine.events[name].model_fields.values())
