"""Turns a call of a Python function into a graph."""
