"""Runs graphs, and keeps each function's compiled ones."""
