"""The forms that confirm an action. Their cleaned data become the arguments of the action's service."""

import json
from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from motive_django.admin.diagnosis import Diagnosis
from motive_django.admin.privacy import fields_of


class ReasonForm(forms.Form):
    reason = forms.CharField(
        label=_("Reason"),
        max_length=2000,
        widget=forms.Textarea({"rows": 2}),
        help_text=_("It is kept on record with your name. Leave personal data out of it."),
    )


class ReceiptForm(ReasonForm):
    field_order = ["receipt"]
    receipt = forms.CharField(
        label=_("Receipt"),
        widget=forms.Textarea({"rows": 2}),
        help_text=_(
            'What the effect would have returned. It is read as JSON if it begins with {, [ or ", else as text.'
        ),
    )

    def clean_receipt(self) -> Any:
        text = self.cleaned_data["receipt"]
        try:
            return json.loads(text) if text[0] in '{["' else text
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(_("This is not valid JSON: %s") % error) from error


class RepairForm(ReasonForm):
    field_order = ["state", "context"]
    state = forms.Field()
    context = forms.CharField(label=_("Context"), widget=forms.Textarea({"rows": 14, "spellcheck": "false"}))

    def __init__(self, diagnosis: Diagnosis, data: Any) -> None:
        super().__init__(data)
        self.visibility, machine, stored = diagnosis.visibility, diagnosis.machine, diagnosis.fields or {}
        nodes = machine.ordered[1:] if machine else []
        leaves = [(node.name, node.path.partition(".")[2]) for node in nodes if node.kind in ("atomic", "final")]
        self.fields["state"] = (
            forms.MultipleChoiceField(
                label=_("State"),
                choices=leaves,
                initial=diagnosis.repair_state,
                widget=forms.CheckboxSelectMultiple,
                help_text=_("One state, or one in each region of a parallel state."),
            )
            if any(node.kind == "parallel" for node in nodes)
            else forms.ChoiceField(
                label=_("State"), choices=leaves, initial=diagnosis.repair_state[0], widget=forms.RadioSelect
            )
        )
        shown = {name: value for name, value in stored.items() if self.visibility.shows(name)}
        self.kept = {name: stored[name] for name in stored.keys() - shown if machine and name in machine.hidden}
        show_raw_text = diagnosis.fields is None and self.visibility.shows_all
        self.initial["context"] = diagnosis.text if show_raw_text else json.dumps(shown, indent=2, ensure_ascii=False)
        self.fields["context"].help_text = (
            _("A JSON object. Fields that you leave out get their defaults.")
            if self.visibility.shows_all
            else _("A JSON object. Fields that you leave out get their defaults; hidden ones keep their stored values.")
        )
        self.hidden = machine.hidden if machine else frozenset()

    def clean_context(self) -> dict[str, Any]:
        given = fields_of(self.cleaned_data["context"])
        if given is None:
            raise forms.ValidationError(_("Enter a JSON object."))
        if not self.visibility.shows_all and given.keys() & self.hidden:
            raise forms.ValidationError(_("Only an operator who can view hidden fields can set them. Leave them out."))
        return given | self.kept
