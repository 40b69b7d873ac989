"""Jobs that go through every instance: export, import, upgrade and check."""
