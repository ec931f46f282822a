"""Primitives that see the same memory in another way."""
