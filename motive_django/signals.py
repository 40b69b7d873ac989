"""The package's signals, sent after the outermost commit. The sender is the chart's class, and `chart` is its name.

A crash can lose a signal, and a receiver's exception is only logged, so use an intent for work that must happen.
"""

from django.dispatch import Signal

step_committed = Signal()  # chart, snapshot, event (its stored name), actor
instance_parked = Signal()  # chart, ref, reason
instance_quarantined = Signal()  # chart, ref, reason
