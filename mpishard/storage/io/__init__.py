"""Moves data between files and blocks."""
