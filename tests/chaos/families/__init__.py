"""The families of the chaos run: their charts, their rules, and the faults that break those."""
