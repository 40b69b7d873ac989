"""Vendor onboarding: each organisation's staff fill in an application together, and its finance team reviews it."""
