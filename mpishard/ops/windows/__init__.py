"""Primitives that slide a window over an array."""
