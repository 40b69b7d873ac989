"""Statements that span several tables."""
