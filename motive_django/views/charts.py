"""The page of one instance: its requests. `screens.py` works out what it shows."""

from collections.abc import Mapping
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect, JsonResponse, QueryDict
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext as _

from motive_django import locales, services, visitors
from motive_django.api import bodies
from motive_django.api.attachments import download
from motive_django.chart.definition import Actor
from motive_django.chart.errors import Refused
from motive_django.forms import Page
from motive_django.services import drafts
from motive_django.services.step import access, locking
from motive_django.views import commands, rescue
from motive_django.views.base import BaseView
from motive_django.views.outline import Outline
from motive_django.views.posts import Changes, Edits, ShownPage, applied
from motive_django.views.screens import Screen
from motive_django.views.words import actor_in_words

MERGES = range(5)  # each further try needs yet another save to have come between reading and writing


class ChartView(BaseView):
    """The page of one instance. Its URL always shows the current step, and `?page=Name` another editable page."""

    template_name = "motive_django/step.html"
    api: str | None = None  # The name of the chart's detail route. With it, the page saves as a person types.
    forms: Mapping[Any, Any] = {}  # For each command with data: a form's class, `fn(snapshot)` giving one, or None.
    history = False

    def get(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:  # type: ignore[override]
        if "file" in request.GET:
            return download(services.open_attachment(self.chart, kwargs["id"], request.GET["file"], actor=self.actor))
        screen = Screen(self, self._load())
        if "Motive-Redraw" in request.headers:
            pass  # The script of an open page asks, and must not use up what was kept for the person's next visit.
        elif (post := rescue.take(request, self.actor)) and post.get("ref") == screen.outline.instance.head.ref:
            shown = ShownPage.from_post(post, screen.outline)
            detail = _("You were logged out, so what you typed is not saved yet. Check it, then go on.")
            edits = self._read(screen.outline, shown, post, MultiValueDict()).edits
            screen = Screen(self, screen.outline, {"detail": detail, "errors": {}}, edits, shown.pages, post)
        elif "page" in request.GET and not screen.is_other_page:
            return HttpResponseRedirect(request.path)
        return self.render_to_response(self.get_context_data(**screen.context()))

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if "only_files" in request.POST:
            return self._post_files(self._load())
        outline, unsaved, pages = self._load(), Edits(), list[str]()
        try:
            shown = ShownPage.from_post(request.POST, outline)
            if "discard" in request.POST:
                services.discard(self.chart, kwargs["id"], actor=self.actor)
                return HttpResponseRedirect("../")
            # Input is saved even if the page was out of date. Only a command needs an up-to-date page.
            with locales.reading_in(locales.from_text(request.POST.get("locale"))):
                changes, pages = self._read(outline, shown, request.POST, request.FILES), shown.pages
                unsaved = dict(changes.edits)
                saved = self._save(outline, shown, changes, unsaved)
                return HttpResponseRedirect(self._press_button(shown, changes, saved))
        except Refused as refusal:
            if refusal.code in ("unauthenticated", "not-found"):
                raise
            # After a double click, the first click's effect is still running. Redirect to a page that waits for it.
            if refusal.code == "effect-in-progress" and not unsaved:
                return HttpResponseRedirect(request.get_full_path())
            problem = bodies.problem(refusal)
            screen = Screen(self, self._load(), problem, unsaved, pages if unsaved else (), request.POST)
            return self.render_to_response(self.get_context_data(**screen.context()), status=problem["status"])

    def handle_refusal(self, refusal: Refused) -> HttpResponseBase:
        is_lost = refusal.code in ("unauthenticated", "not-found") and "discard" not in self.request.POST
        if not is_lost or (context := rescue.keep(self.request)) is None:
            is_visit = self.request.method == "GET" and "Motive-Redraw" not in self.request.headers
            # A user whose session has ended comes back as a new visitor, who finds nothing.
            if is_visit and refusal.code == "not-found" and visitors.is_visitor(self.request, self.actor):
                return HttpResponseRedirect(self.login_link())
            return super().handle_refusal(refusal)
        if refusal.code == "unauthenticated" and not context["must_log_in"]:  # a guard asks a visitor to log in
            return super().handle_refusal(refusal)
        context |= {"base_template": self.base_template, "login_url": self.login_link()}
        status = 403 if context["must_log_in"] else 404
        return self.response_class(self.request, "motive_django/unsaved.html", context, status=status)

    def login_link(self) -> str:
        return redirect_to_login(self.request.get_full_path(), self.get_login_url(), self.get_redirect_field_name()).url

    def command_form(self, name: str, outline: Outline, post: QueryDict | None = None) -> Any:
        """The form of a command, or None if `forms` does not name it."""
        command = self.machine.events.get(name)
        key = next((key for key in (name, command) if command and key in self.forms), None)
        if command is None or key is None:
            return None
        return commands.command_form(self.forms[key], command, outline.instance.snapshot, post)

    def actor_label(self, actor: Actor) -> str:
        """The name by which the history calls someone."""
        return actor_in_words(actor)

    def needs_no_data(self, name: str) -> bool:
        return not any(field.is_required() for field in self.machine.events[name].model_fields.values())

    def _load(self) -> Outline:
        instance = locking.read(self.machine, access.key_of(self.machine, self.kwargs["id"], self.actor), self.actor)
        try:
            return Outline(instance, self.actor)
        except Refused:
            services.load(self.chart, self.kwargs["id"], actor=self.actor)  # it quarantines what cannot be read
            raise

    def _read(self, outline: Outline, shown: ShownPage, post: QueryDict, files: Any) -> Changes:
        """A page that has stopped applying is read too, since its input is kept until the draft is submitted."""
        changes = Changes()
        for page in self._pages_shown(outline, shown):
            changes.read(page, outline.steps.get(page, outline.step), shown, post, files)
        return changes

    def _pages_shown(self, outline: Outline, shown: ShownPage) -> list[Page]:
        nodes = [node for node in self.machine.ordered if node.name in shown.pages]
        return list(
            dict.fromkeys(page for node in nodes for page in outline.pages_of(node) if page.field in shown.base)
        )

    def _save(self, outline: Outline, shown: ShownPage, changes: Changes, unsaved: Edits) -> Edits:
        """Save all that can be saved, take that out of `unsaved`, and then refuse for the rest."""
        saved, refusals = Edits(), list[Refused]()
        for name in dict.fromkeys(path[0] for path in (*changes.edits, *changes.defaults)):
            try:
                merged, conflicts = self._save_input(outline, name, shown.base[name], changes)
            except Refused as refusal:
                if any(path[0] == name for path in changes.edits):
                    refusals.append(refusal)
                continue
            saved |= merged
            for path in merged:
                unsaved.pop(path, None)
            if conflicts:
                unsaved |= conflicts
                # The usual words for a conflict say to reload, which would lose this input.
                detail = _("This was changed elsewhere. To keep what you typed, send it again.")
                errors = {".".join(path): _("This was changed elsewhere.") for path in conflicts}
                refusals.append(Refused("conflict", detail, errors))
        refusals += self._save_files(outline, shown, changes, saved)
        if refusals:
            found: dict[str, list[str]] = {}
            for place, texts in (item for refusal in refusals for item in refusal.errors.items()):
                found.setdefault(place, []).extend(texts)
            raise Refused(refusals[0].code, refusals[0].detail, found) from refusals[0]
        return saved

    def _save_input(self, outline: Outline, name: str, base: Any, changes: Changes) -> tuple[Edits, Edits]:
        snapshot = outline.instance.snapshot
        for _try in MERGES:
            theirs = getattr(snapshot.context, name)
            edits, conflicts = changes.split(name, base, theirs)
            mine, seen = applied({name: theirs}, edits), {name: theirs}
            try:
                services.autosave(self.chart, snapshot.ref, actor=self.actor, context=mine, base=seen)
                return edits, conflicts
            except Refused as refusal:
                if refusal.code != "conflict" or refusal.snapshot is None:
                    raise
                snapshot = refusal.snapshot
        raise Refused("conflict")

    def _post_files(self, outline: Outline) -> HttpResponse:
        """The script posts files by themselves, since it saves the other input through the API."""
        try:
            shown = ShownPage.from_post(self.request.POST, outline)
            changes = self._read(outline, shown, self.request.POST, self.request.FILES)
            if len(changes.uploads) < len(self.request.FILES):
                raise Refused("conflict", _("The field for this file is no longer on the page."))
            for refusal in self._save_files(outline, shown, changes, {}):
                raise refusal
        except Refused as refusal:
            problem = bodies.problem(refusal)
            return JsonResponse(problem, status=problem["status"])
        return HttpResponse(status=204)

    def _save_files(self, outline: Outline, shown: ShownPage, changes: Changes, saved: Edits) -> list[Refused]:
        """One refused file does not keep the others from being saved."""
        snapshot, post, refusals = outline.instance.snapshot, self.request.POST, []
        removed = [post["detach"].partition(":")[::2]] if "detach" in post else []
        page_field, _dot, row = post.get("remove", "").partition(".")
        for page in self._pages_shown(outline, shown) if (page_field, row) in saved else ():
            names = page.file_names if page.field == page_field else ()
            removed += [(name, f.key) for name in names for f in getattr(snapshot.context, name) if f.row == row]
        for name, key in removed:
            services.detach(self.chart, snapshot.ref, name, key, actor=self.actor)
        for part, name, file in changes.uploads:
            try:
                if "only_files" not in post:  # the script keeps its own list of files up to date
                    shown.require_seen_if_replaced(outline, name, part.row, file)
                services.attach(self.chart, snapshot.ref, name, file, actor=self.actor, row=part.row)
            except Refused as refusal:
                texts = [text for texts in refusal.errors.values() for text in texts] or [refusal.detail]
                refusal.errors = {part.place(name): [f"{_(text)} ({file.name})" for text in texts]}
                refusals.append(refusal)
        return refusals

    def _press_button(self, shown: ShownPage, changes: Changes, saved: Edits) -> str:
        """Gives the address to go to."""
        post, here = self.request.POST, self.request.get_full_path()
        if "command" in post:
            self._fire(self._load(), post["command"], shown, saved)
        elif "done" in post:
            outline = self._load()
            pages = outline.forms_of(shown.pages).items()
            if errors := {path: texts for page, step in pages for path, texts in page.check(step).errors.items()}:
                raise Refused("invalid-input", errors=errors)
            return str(self.request.path)
        elif "take" in post:
            for page in self._pages_shown(self._load(), shown):
                if page.field == post["take"] and page.edits_rows:
                    drafts.take_new_values(self.chart, self.kwargs["id"], page, actor=self.actor)
        elif place := post.get("add") or post.get("remove", "").partition(".")[0]:
            return f"{here}#motive-{place}"
        elif changes.uploads:
            part, name, _file = changes.uploads[-1]
            return f"{here}#motive-{part.place(name)}"
        return str(here)

    def _fire(self, outline: Outline, name: str, shown: ShownPage, edits: Edits) -> None:
        snapshot, form = outline.instance.snapshot, self.command_form(name, outline, self.request.POST)
        if form is None and not (name in self.machine.events and self.needs_no_data(name)):
            raise Refused("unknown-event")
        event = self.machine.events[name]() if form is None else commands.event_of(form, self.machine.events[name])
        effect = any(one.effect for one in locking.commands_of(self.chart, snapshot, self.actor) if one.name == name)
        is_current = shown.states == outline.active
        if effect or not shown.base:  # A person pays for, or agrees to, only what they were shown.
            is_current = is_current and shown.matches(outline, edits)
        # A blank token never matches, so an outdated page is a replay if it was posted before, and else a conflict.
        token, request_id = snapshot.token if is_current else "", f"{self.request.POST.get('nonce', '')}:{name}"
        try:
            fire = services.send if effect else services.advance
            fire(self.chart, snapshot.id, event, actor=self.actor, token=token, request_id=request_id)
        except Refused as refusal:
            if refusal.code == "request-id-reused":
                detail = _("That page was sent before, with other answers. Check this one and try again.")
                raise Refused("conflict", detail) from refusal
            refusal.errors = refusal.errors if form is None else commands.errors_of(form, refusal.errors)
            raise
