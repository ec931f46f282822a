"""Primitives that read and write elements chosen by arrays."""
