"""Applying an event or an edit to a snapshot. Nothing here reads or writes a database."""
