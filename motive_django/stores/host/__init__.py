"""Statements on the project's own tables."""
