"""The families of the chaos run: what must be true of them, and the faults that break that."""
