"""Definitions, the compiler and the fold. Nothing here imports Django."""
