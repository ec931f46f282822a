"""Runs a user's function on blocks."""
