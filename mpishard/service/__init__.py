"""Resident ranks, and the client that drives them."""
