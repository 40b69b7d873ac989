"""Sent after the outermost commit, with the chart's name as the sender.

A crash can lose a signal, and a receiver's exception is only logged: what must happen belongs in an intent.
"""

from django.dispatch import Signal

step_committed = Signal()  # snapshot, event (its stored name), actor
instance_parked = Signal()  # ref, reason
instance_quarantined = Signal()  # ref, reason
