from django.db import models
from django_fsm import FSMField, FSMModelMixin, transition
from django_fsm_log.decorators import fsm_log_description


class Order(FSMModelMixin, models.Model):
    state = FSMField(default="even")
    context = models.JSONField()

    @fsm_log_description
    @transition(state, source="even", target="odd")
    @transition(state, source="odd", target="even")
    def flip(self, description=None):
        self.context["count"] += 1
