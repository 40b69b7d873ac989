from django import forms


class CardForm(forms.Form):
    """Stands for a gateway's own form, which would give a reference to the card."""

    card = forms.ChoiceField(
        choices={
            "ok": "A card that works",
            "declined": "A card that is declined",
            "redirect": "A card that asks its bank",
        }
    )
