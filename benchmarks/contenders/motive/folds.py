"""motive_django's pure fold, with no Django set up."""

import motive_django as motive
from benchmarks import jobs
from benchmarks.contenders.motive import charts


class Flat(jobs.Fold):
    chart = charts.Flat

    def create(self):
        self.snapshot = motive.begin(self.chart).snapshot
        self.event = charts.Flip()

    def call(self, _):
        self.snapshot = motive.fold(self.chart, self.snapshot, self.event).snapshot

    def count(self):
        return self.snapshot.context.count


class Nested(Flat):
    regions = 2
    chart = charts.Nested
