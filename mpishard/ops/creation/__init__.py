"""Primitives that make arrays."""
